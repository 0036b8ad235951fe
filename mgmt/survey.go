package mgmt

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rabbit-qps/rabbit-qps/config"
)

// DisconnectedTimeout is the policy key, from RabbitMQ 4.3, for how long a quorum queue waits for a lost node's consumers.
const DisconnectedTimeout = "consumer-disconnected-timeout"

const disconnectedArgument = "x-" + DisconnectedTimeout

var tierName = regexp.MustCompile(`_wait_\d+$`)

// Survey is what Declare must fit in with. The zero value suits an empty vhost.
type Survey struct {
	// Which of the original's queues exist, and so may be bound.
	legacyUnknown, legacyKeys bool
	// late says of each fixed quorum queue that exists whether it lacks disconnectedArgument.
	late map[string]bool
}

// Survey looks at what the original and earlier releases have left.
func (c *Client) Survey(ctx context.Context, listing Listing, queueType string) (Survey, error) {
	found := Survey{legacyUnknown: listing.LegacyUnknown, legacyKeys: len(listing.Legacy) > 0, late: map[string]bool{}}
	if queueType != config.Quorum {
		return found, nil
	}
	queues, err := c.queues(ctx, "name,arguments")
	fixed := c.names.FixedQueues()
	for _, queue := range queues {
		if slices.Contains(fixed, queue.Name) {
			found.late[queue.Name] = queue.Arguments[disconnectedArgument] == nil
		}
	}
	return found, err
}

// TakenOver is the survey once TakeOver has unbound the original's queues.
func (s Survey) TakenOver() Survey { return Survey{late: s.late} }

// FailsOverLate reports whether a fixed queue is declared without a DisconnectedTimeout. RabbitMQ 4.3
// compares that on redeclaring, so a queue stays as it was made. One that is missing follows the
// others, since an instance of the release that made them may declare it too. That release has no tiers.
func (s Survey) FailsOverLate(queue string) bool {
	if late, exists := s.late[queue]; exists {
		return late
	}
	return !tierName.MatchString(queue) && slices.Contains(slices.Collect(maps.Values(s.late)), true)
}

// Prefix begins all of an installation's names, and none of another's.
func (n Names) Prefix() string { return n.prefix }

// KeyQueuePrefix begins the names of key queues, the original's included.
func (n Names) KeyQueuePrefix() string { return n.prefix + "key_" }

// DurableQueues names this installation's durable queues. It lists the whole vhost.
func (c *Client) DurableQueues(ctx context.Context) (names []string, err error) {
	queues, err := c.queues(ctx, "name,durable")
	for _, queue := range queues {
		if queue.Durable && strings.HasPrefix(queue.Name, c.names.prefix) && OwnQueue(queue.Name) {
			names = append(names, queue.Name)
		}
	}
	return names, err
}
