package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

// AlarmError is an ErrBlocked that has the broker's reason.
type AlarmError struct {
	// Reason is such as "low on disk".
	Reason Text
}

func (e AlarmError) Error() string {
	return fmt.Sprintf("the broker has an alarm (%s) and accepts no publish", e.Reason.Shown())
}

// Is makes it an ErrBlocked.
func (AlarmError) Is(target error) bool { return target == ErrBlocked }

// Queues lists rabbit-qps's queues that hold something, longest first. It asks the
// management API, and so works during an alarm.
func (c *Client) Queues(ctx context.Context) ([]mgmt.QueueLength, error) {
	queues, err := c.management.Lengths(ctx)
	return slices.DeleteFunc(queues, func(q mgmt.QueueLength) bool { return q.Messages == 0 }), err
}

// EmptyKeyQueues purges the queues that hold one key's messages alone, and says what
// each held. It publishes nothing, and so works during an alarm. The key's messages
// in other queues and in the owner's memory stay.
func (c *Client) EmptyKeyQueues(ctx context.Context, key Text) (emptied []mgmt.QueueLength, err error) {
	queues, err := c.management.Lengths(ctx)
	if err != nil {
		return nil, err
	}
	// The broker no longer reads a connection that has tried to publish.
	l, err := dial(ctx, c.cfg)
	if err != nil {
		return nil, err
	}
	defer l.close()
	defer context.AfterFunc(ctx, l.conn.Abort)()
	ch, err := l.conn.Channel()
	if err != nil {
		return nil, err
	}
	for _, queue := range queues {
		if !c.names.IsKeyQueue(queue.Name, string(key)) {
			continue
		}
		if queue.Messages, err = ch.QueuePurge(queue.Name, false); err != nil {
			return emptied, explain(err, "purge")
		}
		emptied = append(emptied, queue)
	}
	return emptied, nil
}
