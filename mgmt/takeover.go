package mgmt

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// routingSettles is long enough for a message that was being routed while a binding changed.
const routingSettles = 200 * time.Millisecond

// TakeOver sends all new messages to ingress in place of the original's queues,
// which it leaves to be drained. Call it after Declare. It can be repeated, and
// after an interruption at any step each message still goes to exactly one queue.
//
// Remove stray bindings first. One would take what an unbound key queue no longer
// does, so beside it ingress is bound early, and messages may arrive twice.
func (c *Client) TakeOver(ctx context.Context, conn *amqp.Connection, listing Listing) error {
	names, t := c.names, openTopology(conn)
	defer t.close()
	if len(listing.Legacy) > 0 {
		strays, err := c.StrayBindings(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(strays, func(b Binding) bool { return b.Source == names.Exchange }) {
			if t.bindIngress(names); t.err != nil {
				return t.err
			}
		}
		if err := c.unbindKeyQueues(ctx, listing.Legacy); err != nil {
			return err
		}
	}
	t.bindIngress(names)
	if !listing.LegacyUnknown {
		return t.err
	}
	// Two bindings cannot be swapped at once. But messages no longer reach the
	// alternate exchange, so none meets the swap.
	select {
	case <-time.After(routingSettles):
	case <-ctx.Done():
		return ctx.Err()
	}
	t.bind(names.Ingress, everything, names.UnknownExchange)
	t.unbind(names.LegacyUnknown, everything, names.UnknownExchange)
	return t.err
}

// UnbindLegacy stops new messages from reaching one of the original's key
// queues. A queue that is gone is no error.
func (c *Client) UnbindLegacy(ctx context.Context, queue string) error {
	return c.unbindKeyQueues(ctx, []string{queue})
}

func (c *Client) unbindKeyQueues(ctx context.Context, queues []string) error {
	bindings, err := c.bindingsFrom(ctx, c.names.Exchange)
	if err != nil {
		return err
	}
	wanted := make(map[string]bool, len(queues))
	for _, queue := range queues {
		wanted[queue] = true
	}
	for _, binding := range bindings {
		if binding.DestinationType != toQueue || !wanted[binding.Destination] {
			continue
		}
		if err := c.Unbind(ctx, binding); err != nil {
			return err
		}
	}
	return nil
}

// unlessGone forgives a 404 that the management API itself gave.
func unlessGone(err error) error {
	if refused, ok := errors.AsType[refusal](err); ok && refused.status == http.StatusNotFound && refused.reason != "" {
		return nil
	}
	return err
}
