package mgmt

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"
	amqp "github.com/rabbitmq/amqp091-go"
)

// routingSettles is long enough for a message that was being routed while a binding changed.
const routingSettles = 200 * time.Millisecond

// Without the arguments, whose values need not be valid JSON text.
const bindingColumns = "source,destination,destination_type,properties_key"

// TakeOver sends all new messages to ingress in place of the original's queues,
// which it leaves to be drained. Call it after Declare. It can be repeated, and
// after an interruption at any step each message still goes to exactly one queue.
func (c *Client) TakeOver(ctx context.Context, conn *amqp.Connection, listing Listing) error {
	if len(listing.Legacy) > 0 {
		if err := c.unbindKeyQueues(ctx, listing.Legacy); err != nil {
			return err
		}
	}
	if !listing.LegacyUnknown {
		return nil
	}
	// Two bindings cannot be swapped at once. While a third matches everything,
	// no message reaches the alternate exchange and so none meets the swap.
	names, t := c.names, openTopology(conn)
	defer t.close()
	t.bind(names.Ingress, "", names.Exchange)
	select {
	case <-time.After(routingSettles):
	case <-ctx.Done():
		return ctx.Err()
	}
	t.bind(names.Ingress, everything, names.UnknownExchange)
	t.unbind(names.LegacyUnknown, everything, names.UnknownExchange)
	t.unbind(names.Ingress, "", names.Exchange)
	return t.err
}

// UnbindLegacy stops new messages from reaching one of the original's key
// queues. A queue that is gone is no error.
func (c *Client) UnbindLegacy(ctx context.Context, queue string) error {
	return c.unbindKeyQueues(ctx, []string{queue})
}

// unbindKeyQueues deletes bindings by the broker's own handle for them. AMQP
// would need each value in its exact type, which the listing does not show.
func (c *Client) unbindKeyQueues(ctx context.Context, queues []string) error {
	var bindings []rabbithole.BindingInfo
	err := c.call(ctx, request{action: "list the bindings of " + c.names.Exchange, timeout: listTimeout, columns: bindingColumns}, func(api *rabbithole.Client) (err error) {
		bindings, err = api.ListExchangeBindingsWithSource(c.vhost, c.names.Exchange)
		return unlessGone(err)
	})
	if err != nil {
		return err
	}
	wanted := make(map[string]bool, len(queues))
	for _, queue := range queues {
		wanted[queue] = true
	}
	for _, binding := range bindings {
		if binding.DestinationType != "queue" || !wanted[binding.Destination] {
			continue
		}
		err := c.call(ctx, request{action: "unbind " + strconv.Quote(binding.Destination), timeout: requestTimeout}, func(api *rabbithole.Client) error {
			return unlessGone(closed(api.DeleteBinding(c.vhost, binding)))
		})
		if err != nil {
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
