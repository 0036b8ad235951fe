package shovel

import (
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// parcel is a message from delivery until acknowledgement.
type parcel struct {
	qps.Message
	// content is the message as its destination will get it.
	content amqp.Publishing
	// set is what rules laid over its headers.
	set map[string]string
	// routes is nil when it goes to Route alone.
	routes []header.Route
	// fault is why it can only be a dead letter.
	fault string
	bytes int
	// serial orders messages in the queue that it was pulled from.
	serial int64

	receipts *receipts
	tag      uint64
	// source is the consumer, or the original's queue, that counts it.
	source *tally
	// holds counts what must finish before it is acknowledged: its next hop,
	// and each dead letter made of it.
	holds     int
	scheduled bool
	waited    bool
	// failed counts the destinations that did not take it in this release, and
	// refused lists those that may yet.
	failed  int
	refused []header.Route
}

// Bytes implements qps.Parcel.
func (p *parcel) Bytes() int { return p.bytes }

func parcelOf(m *qps.Message) *parcel { return m.Parcel.(*parcel) } //nolint:forcetypeassert // The scheduler is given no other kind.

// open registers a delivery with the loop.
func (p *parcel) open() {
	p.holds, p.Parcel = 1, p
	p.receipts.open = append(p.receipts.open, p.tag)
	if p.source != nil {
		p.source.unacked++
	}
}

// stamp starts the clocks of a message that is read for the first time.
func (p *parcel) stamp(now qps.Time) {
	p.scheduled = true
	p.Joined = now.Add(p.Delay)
	if p.content.Expiration == "" {
		return
	}
	if ms, err := strconv.ParseInt(p.content.Expiration, 10, 64); err == nil {
		p.Expires = p.Joined.Add(time.Duration(min(ms, 20*header.Year.Milliseconds())) * time.Millisecond)
	}
}

func (p *parcel) noteWaiting() {
	if !p.Waiting() {
		return
	}
	t := p.source
	p.waited = true
	if t.waiting++; len(t.waiters) > 2*t.waiting {
		t.waiters = slices.DeleteFunc(t.waiters, func(p *parcel) bool { return !p.Waiting() })
	}
	t.waiters = append(t.waiters, p)
}

func (p *parcel) destinations() []header.Route {
	if p.routes == nil {
		return []header.Route{p.Route}
	}
	return p.routes
}

// outgoing is the message for its nth destination.
func (p *parcel) outgoing(nth int, now qps.Time) amqp.Publishing {
	content := p.content
	if p.Expires != 0 {
		remaining := p.Expires.Sub(now) + time.Millisecond - 1
		content.Expiration = strconv.FormatInt(max(remaining.Milliseconds(), 0), 10)
	}
	if nth > 0 {
		content.Headers = withoutCC(content.Headers)
	}
	return content
}

// withoutCC leaves the table as it is, since a lane may be publishing it.
func withoutCC(headers amqp.Table) amqp.Table {
	if _, ok := headers[ccHeader]; ok {
		headers = maps.Clone(headers)
		delete(headers, ccHeader)
	}
	return headers
}
