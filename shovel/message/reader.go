package shovel

import (
	"fmt"
	"log/slog"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// What a parcel, and each field in its headers, takes in memory.
const parcelOverhead, fieldOverhead = 900, 48

// reader turns deliveries into parcels. It runs beside the loop, since it
// sometimes has to ask the broker.
type reader struct {
	o *owner
	// impersonates asks once whether we may publish with another's user_id.
	impersonates func() bool
	loops        audit.Loops
}

func newReader(o *owner) *reader {
	return &reader{o: o, impersonates: sync.OnceValue(func() bool {
		ch, err := o.release.Channel()
		if err != nil || ch.Confirm(false) != nil {
			return false
		}
		defer func() { _ = ch.Close() }()
		// With no routing key it goes nowhere. A refusal closes the channel.
		confirm, err := ch.PublishWithDeferredConfirm("", "", false, false, amqp.Publishing{UserId: "rabbit-qps is asking whether it may impersonate"})
		return err == nil && confirm.Wait()
	})}
}

// published reads a message as a publisher sent it.
func (r *reader) published(d *amqp.Delivery) *parcel {
	delete(d.Headers, envelopeHeader)
	delete(d.Headers, userHeader)
	return r.read(d, envelope{unruled: true})
}

// replayed reads a dead letter, which begins its waits again.
func (r *reader) replayed(d *amqp.Delivery) *parcel {
	delete(d.Headers, errorHeader)
	e, err := unseal(d)
	if err != nil {
		return r.faulty(d, err)
	}
	p := r.read(d, e)
	if !e.unruled {
		p.Delay = 0
	}
	return p
}

// pulled reads a parked message. One that is faulty has no key.
func (r *reader) pulled(d *amqp.Delivery) *parcel {
	e, err := unseal(d)
	if err != nil {
		return r.faulty(d, err)
	}
	p := r.read(d, e)
	c := r.o.clock
	p.Joined, p.Expires, p.Entered, p.serial = e.timeOn(c, e.at), e.timeOn(c, e.expires), e.timeOn(c, e.entered), e.serial
	if p.fault != "" {
		p.Key = ""
	}
	return p
}

func (r *reader) faulty(d *amqp.Delivery, err error) *parcel {
	p, _ := r.wrap(d)
	p.Route.RoutingKey, p.fault = d.RoutingKey, err.Error()
	return p
}

// wrap makes a delivery safe to publish, and measures its headers.
func (r *reader) wrap(d *amqp.Delivery) (p *parcel, headerBytes int) {
	if r.o.quorum() {
		for _, name := range admin.RedeliveryHeaders {
			delete(d.Headers, name)
		}
	}
	p = &parcel{content: admin.Republish(*d), tag: d.DeliveryTag}
	if d.UserId != "" && d.UserId != r.o.cfg.User() && !r.impersonates() {
		if p.content.Headers == nil {
			p.content.Headers = amqp.Table{}
		}
		p.content.Headers[userHeader], p.content.UserId = d.UserId, ""
	}
	size := header.MeasureTable(p.content.Headers)
	p.bytes = parcelOverhead + cap(d.Body) + size.Bytes + size.Fields*fieldOverhead
	return p, size.Bytes
}

func (r *reader) read(d *amqp.Delivery, e envelope) *parcel {
	p, headerBytes := r.wrap(d)
	p.set, p.routes = e.set, e.routes
	if live := r.o.rules.Load(); live != nil && e.unruled {
		set := live.Current()
		outcome := set.Apply(d, r.o.clock.wall(), r.o.directoryFor(set))
		p.set, p.routes, p.fault = outcome.Set, outcome.Routes, outcome.Reject
	}
	var err error
	p.Spec, err = header.Read(d.Headers, p.set, d.Priority, d.RoutingKey)
	if e.unruled {
		r.o.unknown.report(r.o.log, p.Unknown)
		// Reserving now for the envelope means that parking can never fail.
		headerBytes += p.envelopeBytes()
	}
	// The stand-in for such headers has no key, so this changes only the reason.
	if why := field[string](d.Headers, wire.UnreadableHeader); why != "" && err != nil {
		p.fault = "its headers cannot be decoded: " + why
	}
	switch room := r.o.headerRoom(); {
	case p.fault != "":
	case err != nil:
		p.fault = err.Error()
	case headerBytes > room || len(d.Headers) > maxHeaders:
		p.fault = fmt.Sprintf("its %d headers take about %d bytes; accepted: %d headers in %d bytes", len(d.Headers), headerBytes, maxHeaders, room)
	default:
		p.fault = r.checkRoutes(d, p)
	}
	return p
}

// envelopeBytes is what rules add to the envelope, beyond headerMargin.
func (p *parcel) envelopeBytes() (bytes int) {
	for name, value := range p.set {
		bytes += 8 + len(name) + len(value)
	}
	for _, route := range p.routes {
		bytes += 12 + len(route.Exchange) + len(route.RoutingKey)
	}
	return bytes
}

// checkRoutes finds what the broker would not report, or would punish.
func (r *reader) checkRoutes(d *amqp.Delivery, p *parcel) (fault string) {
	routes := p.destinations()
	for _, route := range routes {
		switch {
		case len(route.Exchange) > 255 || len(route.RoutingKey) > 255:
			return "a destination's name is over 255 bytes"
		case mgmt.OwnExchange(route.Exchange), route.Exchange == "" && mgmt.OwnQueue(route.RoutingKey):
			return fmt.Sprintf("its destination, %s, is one of rabbit-qps's own", describe(route))
		}
	}
	from := header.Route{Exchange: d.Exchange, RoutingKey: d.RoutingKey}
	if loop := r.loops.Check(from, routes, func(key string) []header.Route { return r.reroute(*d, p.Route.Exchange, key) }); loop != "" {
		return loop
	}
	first := routes[0]
	if cc := field[[]any](p.content.Headers, ccHeader); len(cc) > 0 && first.Exchange == "" {
		for _, copied := range cc {
			if name, _ := header.Text(copied); mgmt.OwnQueue(name) {
				return fmt.Sprintf("its CC names queue %q, which is one of rabbit-qps's own", name)
			}
		}
		// A copy that is routed would hide the return of the message itself.
		if !r.o.prober.existedLately(first.RoutingKey) {
			return noSuchDestination(first)
		}
	}
	if p.MaxReady > 0 && p.routes != nil {
		if first.Exchange != "" {
			return "qps-max-ready needs a queue as the first destination, not " + describe(first)
		}
		p.Counted = first.RoutingKey
	}
	return ""
}

// reroute gives the destinations that a message would have with another routing key.
func (r *reader) reroute(d amqp.Delivery, exchange, routingKey string) []header.Route {
	if live := r.o.rules.Load(); live != nil {
		set := live.Current()
		d.RoutingKey = routingKey
		if outcome, _ := set.Explain(&d, r.o.clock.wall(), r.o.directoryFor(set)); outcome.Routes != nil || outcome.Reject != "" {
			return outcome.Routes
		}
	}
	return []header.Route{{Exchange: exchange, RoutingKey: routingKey}}
}

func describe(r header.Route) string {
	if r.Exchange == "" {
		return fmt.Sprintf("queue %q", r.RoutingKey)
	}
	return fmt.Sprintf("exchange %q with routing key %q", r.Exchange, r.RoutingKey)
}

func noSuchDestination(r header.Route) string {
	if r.Exchange == "" {
		return fmt.Sprintf("its destination, %s, does not exist", describe(r))
	}
	return fmt.Sprintf("its destination, %s, leads to no queue", describe(r))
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
