package mgmt

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"
)

// QueueLength is how many broker messages a queue held a few seconds ago.
type QueueLength struct {
	Name     string `json:"name"`
	Messages int    `json:"messages"`
}

// Lengths lists the queues of this namespace, longest first.
func (c *Client) Lengths(ctx context.Context) ([]QueueLength, error) {
	var queues []rabbithole.QueueInfo
	err := c.call(ctx, request{action: "list the queues", timeout: listTimeout, columns: "name,messages"}, func(api *rabbithole.Client) (err error) {
		queues, err = api.ListQueuesWithParametersIn(c.vhost, url.Values{"enable_queue_totals": {"true"}})
		return err
	})
	var lengths []QueueLength
	for _, queue := range queues {
		if OwnQueue(queue.Name) && strings.HasPrefix(queue.Name, c.names.prefix) {
			lengths = append(lengths, QueueLength{queue.Name, queue.Messages})
		}
	}
	slices.SortFunc(lengths, func(a, b QueueLength) int { return cmp.Or(b.Messages-a.Messages, strings.Compare(a.Name, b.Name)) })
	return lengths, err
}

var keyHash = regexp.MustCompile(`[0-9a-f]{32}`)

// IsKeyQueue reports whether a queue holds the messages of this key alone.
func (n Names) IsKeyQueue(queue, key string) bool {
	rest, found := strings.CutPrefix(queue, n.keyStem(key))
	// Another key's readable part may spell out this prefix, and then its own hash follows.
	return found && !keyHash.MatchString(rest)
}
