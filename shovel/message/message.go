// Package message is a delivery on its way through rabbit-qps: how it is read,
// how it is kept in a page, and what is published of it.
package message

import (
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// What a message, and each field in its headers, takes in memory.
const overhead, fieldOverhead = 1000, 48

// AnyLength is the qps-max-ready of a message whose destination need only exist. A routable
// CC hides the return of a message to a missing queue, so that queue is looked at first.
const AnyLength = 1<<31 - 2

// Message is the backlog.Content of the running service.
type Message struct {
	request qps.Message
	// Content is the message as its destination will get it.
	Content amqp.Publishing
	// Fault is why it can only be a dead letter.
	Fault string
	// own is the route that its publisher gave. routes is nil when it goes there alone.
	own    header.Route
	routes []header.Route
	// set is what rules laid over its headers.
	set map[string]string
	// unruled is true if a replay of it must meet the rules again.
	unruled bool
}

// Request implements backlog.Content.
func (m *Message) Request() *qps.Message { return &m.request }

// Key is its qps-key, as far as that could be read.
func (m *Message) Key() string { return m.request.Key }

// Destinations has at least one.
func (m *Message) Destinations() []header.Route {
	if m.routes == nil {
		return []header.Route{m.own}
	}
	return m.routes
}

// readRequest works out what it asks for, and measures its headers.
func (m *Message) readRequest(routingKey string) (headerBytes int, err error) {
	r := &m.request
	r.Spec, err = header.Read(m.Content.Headers, m.set, m.Content.Priority, routingKey)
	if m.own = r.Route; len(m.routes) > 0 {
		r.Route, r.Counted = m.routes[0], m.routes[0].RoutingKey
	}
	if r.MaxReady == 0 && m.HasCopies() {
		r.MaxReady = AnyLength
	}
	size := header.MeasureTable(m.Content.Headers)
	r.Bytes = overhead + cap(m.Content.Body) + size.Bytes + size.Fields*fieldOverhead
	return size.Bytes, err
}

// HasCopies reports whether it goes to a queue, with a CC to others.
func (m *Message) HasCopies() bool {
	return m.request.Route.Exchange == "" && len(field[[]any](m.Content.Headers, ccHeader)) > 0
}

// TimeToLive is its expiration, or negative if it has none.
func (m *Message) TimeToLive() time.Duration {
	if m.Content.Expiration == "" {
		return -1
	}
	ms, err := strconv.ParseInt(m.Content.Expiration, 10, 64)
	if err != nil {
		return -1
	}
	return time.Duration(min(ms, 20*header.Year.Milliseconds())) * time.Millisecond
}

// Outgoing is the message for its nth destination.
func (m *Message) Outgoing(nth int, now qps.Time) amqp.Publishing {
	content := m.Content
	if m.request.Expires != 0 {
		remaining := m.request.Expires.Sub(now) + time.Millisecond - 1
		content.Expiration = strconv.FormatInt(max(remaining.Milliseconds(), 0), 10)
	}
	if nth > 0 {
		content.Headers = withoutCC(content.Headers)
	}
	return content
}

// Narrow leaves it only the destinations that refused it.
func (m *Message) Narrow(refused []header.Route) {
	if m.routes == nil {
		return
	}
	if !slices.Contains(refused, m.routes[0]) {
		m.Content.Headers = withoutCC(m.Content.Headers)
	}
	m.routes = slices.DeleteFunc(slices.Clone(m.routes), func(to header.Route) bool { return !slices.Contains(refused, to) })
}

// withoutCC leaves the table as it is, since a publisher may be writing it.
func withoutCC(headers amqp.Table) amqp.Table {
	if _, ok := headers[ccHeader]; ok {
		headers = maps.Clone(headers)
		delete(headers, ccHeader)
	}
	return headers
}

// maxErrorBytes bounds qps-error.
const maxErrorBytes = 1024

// DeadLetter is its copy for the dead queue, with headers of at most room bytes. A replay will send it to the given route.
func (m *Message) DeadLetter(why string, to header.Route, diedAt qps.Time, room int) amqp.Publishing {
	e := Envelope{to: m.own, At: diedAt, key: m.Key(), unruled: m.unruled}
	if !m.unruled {
		if e.set = m.set; m.routes != nil {
			e.routes = []header.Route{to}
		}
	}
	content := e.seal(m.Content)
	content.Priority = m.Content.Priority
	content.Headers[errorHeader] = why[:min(len(why), maxErrorBytes)] + shrink(content.Headers, room)
	return content
}
