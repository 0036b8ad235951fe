package mgmt

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/backlog"
)

// legacyMaxLength marks the original's queues.
const legacyMaxLength = 10_000_000

// Listing is what exists in the vhost.
type Listing struct {
	// KeyQueues are those that DeclareKeyQueue made in this namespace, and FormatOne the first release's queues.
	KeyQueues []backlog.Queue
	FormatOne []FormatOneQueue
	// Legacy names the original's key queues, and LegacyUnknown is whether
	// Names.LegacyUnknown exists. Only the default namespace has either.
	Legacy        []string
	LegacyUnknown bool
	// Namespaces are the other installations, sorted; "" is the default one.
	Namespaces []string
	// fixedTypes has the type of each of Names.FixedQueues that exists.
	fixedTypes map[string]string
}

// FormatOneQueue is left for package migrate to make sense of.
type FormatOneQueue struct {
	Name      string
	Arguments map[string]string
}

// List finds every queue that exists from before the call until after it.
func (c *Client) List(ctx context.Context) (Listing, error) {
	queues, err := c.queues(ctx, "name,type,arguments")
	if err != nil {
		return Listing{}, err
	}
	listing := Listing{fixedTypes: map[string]string{}}
	fixed := c.names.FixedQueues()
	for _, queue := range queues {
		namespace, rest, _ := splitName(queue.Name)
		switch {
		case !OwnQueue(queue.Name):
		case slices.Contains(fixed, queue.Name):
			listing.fixedTypes[queue.Name] = queue.Type
		case namespace != c.namespace:
			if rest == unprefixed.Ingress {
				listing.Namespaces = append(listing.Namespaces, namespace)
			}
		case queue.Arguments[formatArgument] == "1":
			listing.FormatOne = append(listing.FormatOne, FormatOneQueue{queue.Name, textArguments(queue.Arguments)})
		case queue.Arguments[formatArgument] != nil:
			q, err := c.names.readKeyQueue(queue.Name, textArguments(queue.Arguments))
			if err != nil {
				return Listing{}, err
			}
			listing.KeyQueues = append(listing.KeyQueues, q)
		case namespace != "":
		case queue.Name == c.names.LegacyUnknown:
			listing.LegacyUnknown = true
		case strings.HasPrefix(rest, "key_") && queue.Arguments["x-max-length"] == float64(legacyMaxLength):
			listing.Legacy = append(listing.Legacy, queue.Name)
		}
	}
	slices.Sort(listing.Namespaces)
	return listing, nil
}

// queues takes one request. Pages would shift as other queues come and go.
func (c *Client) queues(ctx context.Context, columns string) (queues []rabbithole.QueueInfo, err error) {
	err = c.call(ctx, request{action: "list the queues", timeout: listTimeout, columns: columns}, func(api *rabbithole.Client) (err error) {
		queues, err = api.ListQueuesIn(c.vhost)
		return err
	})
	if hasStatus(err, http.StatusInternalServerError) {
		err = fmt.Errorf("%w: if this lasts, delete any queue whose name is not UTF-8", err)
	}
	// The answer is not one snapshot, and a queue named twice would be read twice.
	slices.SortFunc(queues, func(a, b rabbithole.QueueInfo) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(queues, func(a, b rabbithole.QueueInfo) bool { return a.Name == b.Name }), err
}

func (c *Client) exchanges(ctx context.Context) (exchanges []rabbithole.ExchangeInfo, err error) {
	err = c.call(ctx, request{action: "list the exchanges", timeout: listTimeout, columns: "name"}, func(api *rabbithole.Client) (err error) {
		exchanges, err = api.ListExchangesIn(c.vhost)
		return err
	})
	return exchanges, err
}

// Marks returns every Names.Mark that exists in this namespace.
func (c *Client) Marks(ctx context.Context) (marks []string, err error) {
	exchanges, err := c.exchanges(ctx)
	for _, exchange := range exchanges {
		if strings.HasPrefix(exchange.Name, c.names.prefix+markPrefix) && OwnExchange(exchange.Name) {
			marks = append(marks, exchange.Name)
		}
	}
	return marks, err
}

// Directory returns the vhost's destinations, sorted: its queues and named
// exchanges, without rabbit-qps's own.
func (c *Client) Directory(ctx context.Context) (queues, exchanges []string, err error) {
	allQueues, err := c.queues(ctx, "name")
	if err != nil {
		return nil, nil, err
	}
	allExchanges, err := c.exchanges(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, queue := range allQueues {
		if !OwnQueue(queue.Name) {
			queues = append(queues, queue.Name)
		}
	}
	for _, exchange := range allExchanges {
		if exchange.Name != "" && !OwnExchange(exchange.Name) {
			exchanges = append(exchanges, exchange.Name)
		}
	}
	slices.Sort(exchanges)
	return queues, exchanges, nil
}

// ReplicaIsDown reports whether a quorum queue is known to have a replica on a node that is down.
func (c *Client) ReplicaIsDown(ctx context.Context, name string) bool {
	queues, _ := c.queues(ctx, "name,members,online")
	return slices.ContainsFunc(queues, func(q rabbithole.QueueInfo) bool {
		return q.Name == name && 0 < len(q.Online) && len(q.Online) < len(q.Members)
	})
}
