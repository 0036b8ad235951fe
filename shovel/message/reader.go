package message

import (
	"fmt"
	"log/slog"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// Rules gives the rules in force, or nil, and the destinations that they choose from. It may block.
type Rules func() (*rules.Set, *rules.Directory)

// Reader turns deliveries into messages. It is safe for concurrent use, and sometimes has to ask the broker.
type Reader struct {
	session *session.Session
	rules   Rules
	// impersonates asks once whether we may publish with another's user_id.
	impersonates func() bool
	loops        audit.Loops
	unknown      unknownHeaders
}

// NewReader reads for one session.
func NewReader(s *session.Session, rules Rules) *Reader {
	return &Reader{session: s, rules: rules, impersonates: sync.OnceValue(func() bool {
		ch, err := s.Release.Channel()
		if err != nil || ch.Confirm(false) != nil {
			return false
		}
		defer func() { _ = ch.Close() }()
		// With no routing key it goes nowhere. A refusal closes the channel.
		confirm, err := ch.PublishWithDeferredConfirm("", "", false, false, amqp.Publishing{UserId: "rabbit-qps is asking whether it may impersonate"})
		return err == nil && confirm.Wait()
	})}
}

// Published reads a message as a publisher sent it.
func (r *Reader) Published(d *amqp.Delivery) *Message {
	delete(d.Headers, envelopeHeader)
	delete(d.Headers, userHeader)
	return r.read(d, Envelope{unruled: true})
}

// Replayed reads a dead letter, which begins its waits again.
func (r *Reader) Replayed(d *amqp.Delivery) *Message {
	delete(d.Headers, errorHeader)
	m, e := r.Unsealed(d)
	if !e.unruled {
		m.request.Delay = 0
	}
	return m
}

// Unsealed reads a message that is in an envelope.
func (r *Reader) Unsealed(d *amqp.Delivery) (*Message, Envelope) {
	e, err := unseal(d)
	if err != nil {
		return r.Faulty(d, "", err.Error()), e
	}
	return r.read(d, e), e
}

// Faulty makes a message that can only be a dead letter.
func (r *Reader) Faulty(d *amqp.Delivery, key, fault string) *Message {
	m := r.wrap(d)
	m.request.Key, m.own, m.Fault, m.unruled = key, header.Route{Exchange: d.Exchange, RoutingKey: d.RoutingKey}, fault, true
	return m
}

// wrap makes a delivery safe to publish.
func (r *Reader) wrap(d *amqp.Delivery) *Message {
	if r.session.Quorum() {
		for _, name := range admin.RedeliveryHeaders {
			delete(d.Headers, name)
		}
	}
	m := &Message{Content: admin.Republish(*d)}
	if d.UserId != "" && d.UserId != r.session.Config.User() && !r.impersonates() {
		if m.Content.Headers == nil {
			m.Content.Headers = amqp.Table{}
		}
		m.Content.Headers[userHeader], m.Content.UserId = d.UserId, ""
	}
	return m
}

func (r *Reader) read(d *amqp.Delivery, e Envelope) *Message {
	m := r.wrap(d)
	if m.set, m.routes = e.set, e.routes; e.unruled {
		if set, directory := r.rules(); set != nil {
			outcome := set.Apply(d, r.session.Clock.Wall(), directory)
			m.set, m.routes, m.Fault = outcome.Set, outcome.Routes, outcome.Reject
		}
	}
	headerBytes, err := m.readRequest(d.RoutingKey)
	if e.unruled {
		r.unknown.report(r.session.Log, m.request.Unknown)
		// Reserving now for what rules decided means that parking can never fail.
		headerBytes += m.ruledBytes()
	}
	// The stand-in for such headers has no key, so this changes only the reason.
	if why := field[string](d.Headers, wire.UnreadableHeader); why != "" && err != nil {
		m.Fault = "its headers cannot be decoded: " + why
	}
	switch room := HeaderRoom(r.session.Release.Config.FrameSize); {
	case m.Fault != "":
	case err != nil:
		m.Fault = err.Error()
	case headerBytes > room || len(d.Headers) > maxHeaders:
		m.Fault = fmt.Sprintf("its %d headers take about %d bytes; accepted: %d headers in %d bytes", len(d.Headers), headerBytes, maxHeaders, room)
	default:
		m.Fault = r.checkRoutes(d, m)
	}
	m.unruled = m.Fault != ""
	return m
}

// ruledBytes is what rules add to a stored message, beyond headerMargin.
func (m *Message) ruledBytes() (bytes int) {
	for name, value := range m.set {
		bytes += 8 + len(name) + len(value)
	}
	for _, route := range m.routes {
		bytes += 12 + len(route.Exchange) + len(route.RoutingKey)
	}
	return bytes
}

// checkRoutes finds what the broker would not report, or would punish.
func (r *Reader) checkRoutes(d *amqp.Delivery, m *Message) (fault string) {
	routes := m.Destinations()
	for _, route := range routes {
		switch {
		case len(route.Exchange) > 255 || len(route.RoutingKey) > 255:
			return "a destination's name is over 255 bytes"
		case mgmt.OwnExchange(route.Exchange), route.Exchange == "" && mgmt.OwnQueue(route.RoutingKey):
			return fmt.Sprintf("its destination, %s, is one of rabbit-qps's own", Describe(route))
		}
	}
	if m.request.MaxReady > 0 && routes[0].Exchange != "" {
		return "qps-max-ready needs a queue as the first destination, not " + Describe(routes[0])
	}
	for _, copied := range field[[]any](m.Content.Headers, ccHeader) {
		if name, _ := header.Text(copied); routes[0].Exchange == "" && mgmt.OwnQueue(name) {
			return fmt.Sprintf("its CC names queue %q, which is one of rabbit-qps's own", name)
		}
	}
	from := header.Route{Exchange: d.Exchange, RoutingKey: d.RoutingKey}
	return r.loops.Check(from, routes, func(key string) []header.Route { return r.reroute(*d, m.own.Exchange, key) })
}

// reroute gives the destinations that a message would have with another routing key.
func (r *Reader) reroute(d amqp.Delivery, exchange, routingKey string) []header.Route {
	if set, directory := r.rules(); set != nil {
		d.RoutingKey = routingKey
		if outcome, _ := set.Explain(&d, r.session.Clock.Wall(), directory); outcome.Routes != nil || outcome.Reject != "" {
			return outcome.Routes
		}
	}
	return []header.Route{{Exchange: exchange, RoutingKey: routingKey}}
}

// Describe words a route for a dead letter's reason.
func Describe(r header.Route) string {
	if r.Exchange == "" {
		return fmt.Sprintf("queue %q", r.RoutingKey)
	}
	return fmt.Sprintf("exchange %q with routing key %q", r.Exchange, r.RoutingKey)
}

// unknownHeaders logs each unknown qps-* header once.
type unknownHeaders struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (u *unknownHeaders) report(log *slog.Logger, names []string) {
	const most = 1000
	if len(names) == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.seen == nil {
		u.seen = map[string]bool{errorHeader: true, userHeader: true, wire.UnreadableHeader: true, wire.RawHeadersHeader: true}
	}
	for _, name := range names {
		if !u.seen[name] && len(u.seen) < most {
			u.seen[name] = true
			log.Warn("an unknown header is forwarded and has no effect", "header", name, "nearest", header.Nearest(name))
		}
	}
}
