package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// lettersShown is the most dead letters in a list.
const lettersShown = 100

var errListChanged = errors.New("nothing was done, because the dead letters are no longer those that were listed: look at the new list, and try again")

// deadList is the oldest of the dead letters that match a filter.
type deadList struct {
	Messages []admin.Message `json:"messages"`
	Matched  int             `json:"matched"`
	Total    int             `json:"total"`
	// Digest identifies Messages.
	Digest string `json:"digest"`
	// Until is a time by which all of them had died, for the filter of a deadChoice.
	Until time.Time `json:"until"`
}

// deadChoice is a list that an operator has seen and confirmed.
type deadChoice struct {
	admin.DeadFilter
	// Limit is the list's Matched, which leaves out the letters that have died since.
	Limit  int    `json:"limit"`
	Digest string `json:"digest"`
}

func listDead(ctx context.Context, s *session, filter admin.DeadFilter) (deadList, error) {
	if filter != (admin.DeadFilter{}) {
		// Only a whole pass can count the matches.
		return readDead(ctx, s.client, admin.DeadPass{DeadFilter: filter})
	}
	list, err := readDead(ctx, s.client, admin.DeadPass{Limit: lettersShown})
	list.Matched = list.Total
	return list, err
}

func readDead(ctx context.Context, client *admin.Client, pass admin.DeadPass) (deadList, error) {
	shown, digest, until := []admin.Message{}, sha256.New(), time.Now()
	progress, err := client.ListDead(ctx, pass, func(m admin.Message) error {
		if m.At.After(until) {
			until = m.At
		}
		if len(shown) < lettersShown {
			shown = append(shown, m)
			_, _ = fmt.Fprintf(digest, "%d %q %q %q\n", m.At.UnixNano(), m.Key, m.Error, m.Body)
		}
		return nil
	})
	return deadList{Messages: shown, Matched: progress.Done, Total: progress.Total, Digest: hex.EncodeToString(digest.Sum(nil)), Until: until}, err
}

// onListed makes a command that replays or purges a list. It first reads the
// list again: if someone has removed letters from it, the count would reach
// letters that nobody has seen.
func onListed(remove func(*admin.Client, context.Context, admin.DeadPass) (admin.Progress, error)) run[deadChoice, admin.Progress] {
	return func(ctx context.Context, s *session, choice deadChoice) (admin.Progress, error) {
		now, err := readDead(ctx, s.client, admin.DeadPass{DeadFilter: choice.DeadFilter, Limit: min(max(choice.Limit, 1), lettersShown)})
		if err != nil {
			return admin.Progress{}, err
		}
		// To a pass, a limit of 0 means every letter.
		if choice.Limit < 1 || now.Digest != choice.Digest {
			return admin.Progress{}, errListChanged
		}
		return remove(s.client, ctx, admin.DeadPass{DeadFilter: choice.DeadFilter, Limit: choice.Limit})
	}
}
