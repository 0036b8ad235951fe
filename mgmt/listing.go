package mgmt

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// legacyMaxLength marks the original's queues.
	legacyMaxLength = 10_000_000
	countTimeout    = time.Second
)

// Listing is what exists in the vhost.
type Listing struct {
	// Backlogs are this namespace's.
	Backlogs []Backlog
	// Legacy names the original's key queues, and LegacyUnknown is whether
	// Names.LegacyUnknown exists. Only the default namespace has either.
	Legacy        []string
	LegacyUnknown bool
	// Namespaces are the other installations, sorted; "" is the default one.
	Namespaces []string
}

// Backlog is a queue that DeclareBacklog made.
type Backlog struct {
	ID qps.QueueID
	// Messages is a hint. It lags, and is 0 if the broker was slow to count.
	Messages int
}

// List finds every queue that exists from before the call until after it.
func (c *Client) List(ctx context.Context) (Listing, error) {
	queues, err := c.installedQueues(ctx)
	if err != nil {
		return Listing{}, err
	}
	listing, err := c.classify(queues)
	if err == nil && len(listing.Backlogs) > 0 {
		c.count(ctx, listing.Backlogs)
	}
	return listing, err
}

func (c *Client) classify(queues []rabbithole.QueueInfo) (Listing, error) {
	var listing Listing
	for _, queue := range queues {
		namespace, rest, _ := splitName(queue.Name)
		switch {
		case namespace != c.namespace:
			if rest == unprefixed.Ingress {
				listing.Namespaces = append(listing.Namespaces, namespace)
			}
		case queue.Arguments[formatArgument] != nil:
			id, err := c.names.backlogID(queue.Name, queue.Arguments)
			if err != nil {
				return Listing{}, err
			}
			listing.Backlogs = append(listing.Backlogs, Backlog{ID: id})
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

// count is apart from the listing because it asks every queue's process, which
// is slow, and leaves out those that do not answer.
func (c *Client) count(ctx context.Context, backlogs []Backlog) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	queues, err := c.queues(ctx, "name,messages", url.Values{"enable_queue_totals": {"true"}})
	if err != nil {
		return
	}
	counts := make(map[string]int, len(queues))
	for _, queue := range queues {
		counts[queue.Name] = queue.Messages
	}
	for i := range backlogs {
		backlogs[i].Messages = counts[c.names.Backlog(backlogs[i].ID)]
	}
}

// installedQueues returns the queues of every installation in the vhost.
func (c *Client) installedQueues(ctx context.Context) ([]rabbithole.QueueInfo, error) {
	queues, err := c.queues(ctx, "name,type,arguments", nil)
	return slices.DeleteFunc(queues, func(queue rabbithole.QueueInfo) bool { return !OwnQueue(queue.Name) }), err
}

// queues takes one request. Pages would shift as other queues come and go.
func (c *Client) queues(ctx context.Context, columns string, query url.Values) (queues []rabbithole.QueueInfo, err error) {
	err = c.call(ctx, request{action: "list the queues", timeout: listTimeout, columns: columns}, func(api *rabbithole.Client) (err error) {
		queues, err = api.ListQueuesWithParametersIn(c.vhost, query)
		return err
	})
	if hasStatus(err, http.StatusInternalServerError) {
		err = fmt.Errorf("%w: if this lasts, delete any queue whose name is not UTF-8", err)
	}
	// The answer is not one snapshot, and a queue named twice would be read twice.
	slices.SortFunc(queues, func(a, b rabbithole.QueueInfo) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(queues, func(a, b rabbithole.QueueInfo) bool { return a.Name == b.Name }), err
}

// Directory returns the vhost's destinations, sorted: its queues and named
// exchanges, without rabbit-qps's own.
func (c *Client) Directory(ctx context.Context) (queues, exchanges []string, err error) {
	allQueues, err := c.queues(ctx, "name", nil)
	if err != nil {
		return nil, nil, err
	}
	var allExchanges []rabbithole.ExchangeInfo
	err = c.call(ctx, request{action: "list the exchanges", timeout: listTimeout, columns: "name"}, func(api *rabbithole.Client) (err error) {
		allExchanges, err = api.ListExchangesIn(c.vhost)
		return err
	})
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
