package mgmt

import (
	"context"
	"net/url"
	"strconv"
	"strings"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"
)

// Without the routing key and the arguments, which need not be valid JSON text.
const bindingColumns = "source,destination,destination_type,properties_key"

const toQueue = "queue"

// Binding has only its two ends, and the broker's handle for it.
type Binding = rabbithole.BindingInfo

func (c *Client) bindingsFrom(ctx context.Context, exchange string) (bindings []Binding, err error) {
	err = c.call(ctx, request{action: "list the bindings of " + exchange, timeout: listTimeout, columns: bindingColumns}, func(api *rabbithole.Client) (err error) {
		bindings, err = api.ListExchangeBindingsWithSource(c.vhost, exchange)
		return unlessGone(err)
	})
	return bindings, err
}

// StrayBindings returns those that lead from the entrance to anywhere but
// ingress. It leaves out the original's, which TakeOver removes in a safe order.
func (c *Client) StrayBindings(ctx context.Context) (strays []Binding, err error) {
	for _, exchange := range []string{c.names.Exchange, c.names.UnknownExchange} {
		bindings, err := c.bindingsFrom(ctx, exchange)
		if err != nil {
			return nil, err
		}
		for _, b := range bindings {
			original := c.namespace == "" && (b.Destination == c.names.LegacyUnknown || strings.HasPrefix(b.Destination, c.names.KeyQueuePrefix()))
			if b.DestinationType != toQueue || b.Destination != c.names.Ingress && !original {
				strays = append(strays, b)
			}
		}
	}
	return strays, nil
}

// Unbind deletes a binding by the broker's handle for it. AMQP would need each argument
// in its exact type, which the listing does not show. One that is gone is no error.
func (c *Client) Unbind(ctx context.Context, b Binding) error {
	return c.call(ctx, request{action: "unbind " + strconv.Quote(b.Destination), timeout: requestTimeout}, func(api *rabbithole.Client) error {
		return unlessGone(closed(api.DeleteBinding(c.vhost, b)))
	})
}

// BindingURL is where the management API has a binding. It holds no credentials.
func (c *Client) BindingURL(b Binding) string {
	address, kind := c.endpoints[0].URL+"/api/bindings", "e"
	if b.DestinationType == toQueue {
		kind = "q"
	}
	for _, segment := range []string{c.vhost, "e", b.Source, kind, b.Destination, b.PropertiesKey} {
		address += "/" + url.PathEscape(segment)
	}
	return address
}
