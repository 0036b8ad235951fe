package dashboard

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// Each session holds a connection to the broker.
const (
	maxSessions        = 128
	maxSessionsPerUser = 16
	sessionIdle        = 30 * time.Minute
	sessionLife        = 12 * time.Hour
)

type session struct {
	token, user   string
	client        *admin.Client
	account       *accountCheck
	began, usedAt time.Time
	// maySeeStatus is whether the broker allowed the last status command that it judged.
	maySeeStatus atomic.Bool
}

func (s *session) expired(now time.Time) bool {
	return now.Sub(s.usedAt) > sessionIdle || now.Sub(s.began) > sessionLife
}

// sessions are the logins to this instance.
type sessions struct {
	// ended is called for each session that is removed, on a goroutine of its own.
	ended func(*session)

	mu      sync.Mutex
	byToken map[string]*session
	ending  sync.WaitGroup
}

func newSessions(ended func(*session)) *sessions {
	return &sessions{ended: ended, byToken: map[string]*session{}}
}

// add makes room by ending the least recently used session: the same user's, if
// that user has many, so that one script cannot log everyone else out.
func (ss *sessions) add(user string, client *admin.Client, account *accountCheck, now time.Time) *session {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	all := slices.SortedFunc(maps.Values(ss.byToken), func(a, b *session) int { return a.usedAt.Compare(b.usedAt) })
	own := slices.DeleteFunc(slices.Clone(all), func(s *session) bool { return s.user != user })
	if len(own) >= maxSessionsPerUser {
		ss.remove(own[0])
	} else if len(all) >= maxSessions {
		ss.remove(all[0])
	}
	s := &session{token: rand.Text(), user: user, client: client, account: account, began: now, usedAt: now}
	ss.byToken[s.token] = s
	return s
}

// use returns nil unless the token is a live session's.
func (ss *sessions) use(token string, now time.Time) *session {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.byToken[token]
	if s == nil || s.expired(now) {
		return nil
	}
	s.usedAt = now
	return s
}

func (ss *sessions) endWhere(over func(*session) bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.byToken {
		if over(s) {
			ss.remove(s)
		}
	}
}

func (ss *sessions) end(token string) {
	ss.endWhere(func(s *session) bool { return s.token == token })
}

func (ss *sessions) remove(s *session) {
	delete(ss.byToken, s.token)
	ss.ending.Go(func() { ss.ended(s) })
}

// expireUntil ends sessions as they expire, and all of them when ctx ends.
func (ss *sessions) expireUntil(ctx context.Context) {
	for tick := time.Tick(time.Minute); ; {
		select {
		case now := <-tick:
			ss.endWhere(func(s *session) bool { return s.expired(now) })
		case <-ctx.Done():
			ss.endWhere(func(*session) bool { return true })
			ss.ending.Wait()
			return
		}
	}
}
