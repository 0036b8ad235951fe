package shovel

import (
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Headers of our own. None is believed when a publisher sends it.
const (
	envelopeHeader = admin.ParkedHeader
	errorHeader    = admin.ErrorHeader
	userHeader     = "qps-user-id"
)

const ccHeader = "CC"

// envelopeFormat numbers the table in envelopeHeader, which docs/architecture.md describes.
const envelopeFormat = int8(1)

// envelope is what travels with a message in our own queues. It also hides what
// the broker would act on there: CC, expiration and priority.
type envelope struct {
	to header.Route
	// at is when it joined its line, or died.
	at, expires, entered qps.Time
	// step is how far the wall clock had been stepped from the steady one of the
	// process that started at origin. Other processes add it to the times.
	step   time.Duration
	origin qps.Time
	serial int64
	set    map[string]string
	routes []header.Route
	// key is for people who look at dead letters.
	key string
	// unruled dead letters meet the rules again when they are replayed.
	unruled bool
}

func (p *parcel) envelope() envelope {
	return envelope{to: p.Route, at: p.Joined, expires: p.Expires, entered: p.Entered, set: p.set, routes: p.routes}
}

// timeOn moves one of its times to the reader's clock.
func (e envelope) timeOn(c clock, t qps.Time) qps.Time {
	if t == 0 || e.origin == c.origin {
		return t
	}
	return t.Add(e.step)
}

// seal puts content in the envelope.
func (e envelope) seal(content amqp.Publishing) amqp.Publishing {
	t := amqp.Table{"v": envelopeFormat, "to": e.to.RoutingKey, "at": int64(e.at)}
	putIfSet(t, "exchange", e.to.Exchange)
	putIfSet(t, "expires", int64(e.expires))
	putIfSet(t, "entered", int64(e.entered))
	putIfSet(t, "step", int64(e.step))
	putIfSet(t, "origin", int64(e.origin))
	putIfSet(t, "n", e.serial)
	putIfSet(t, "key", e.key)
	putIfSet(t, "unruled", e.unruled)
	putIfSet(t, "expiration", content.Expiration)
	putIfSet(t, "priority", int16(content.Priority))
	if e.set != nil {
		set := amqp.Table{}
		for name, value := range e.set {
			set[name] = value
		}
		t["set"] = set
	}
	if e.routes != nil {
		var routes []any
		for _, r := range e.routes {
			routes = append(routes, r.Exchange, r.RoutingKey)
		}
		t["routes"] = routes
	}
	headers := make(amqp.Table, len(content.Headers)+2)
	maps.Copy(headers, content.Headers)
	if cc, ok := headers[ccHeader]; ok {
		t["cc"] = cc
		delete(headers, ccHeader)
	}
	headers[envelopeHeader] = t
	content.Headers, content.Expiration, content.Priority = headers, "", 0
	return content
}

func putIfSet[T comparable](t amqp.Table, name string, value T) {
	var unset T
	if value != unset {
		t[name] = value
	}
}

func field[T any](t amqp.Table, name string) T {
	value, _ := t[name].(T)
	return value
}

// unseal takes a delivery out of its envelope, as it was first sent.
func unseal(d *amqp.Delivery) (envelope, error) {
	t := field[amqp.Table](d.Headers, envelopeHeader)
	if t["v"] != envelopeFormat {
		return envelope{}, fmt.Errorf("it was in a queue of rabbit-qps's own without a %s header of format %d", envelopeHeader, envelopeFormat)
	}
	e := envelope{
		to: header.Route{Exchange: field[string](t, "exchange"), RoutingKey: field[string](t, "to")},
		at: qps.Time(field[int64](t, "at")), expires: qps.Time(field[int64](t, "expires")), entered: qps.Time(field[int64](t, "entered")),
		step: time.Duration(field[int64](t, "step")), origin: qps.Time(field[int64](t, "origin")),
		serial: field[int64](t, "n"), key: field[string](t, "key"), unruled: field[bool](t, "unruled"),
	}
	if set := field[amqp.Table](t, "set"); set != nil {
		e.set = make(map[string]string, len(set))
		for name := range set {
			e.set[name] = field[string](set, name)
		}
	}
	for routes := field[[]any](t, "routes"); len(routes) >= 2; routes = routes[2:] {
		exchange, _ := routes[0].(string)
		routingKey, _ := routes[1].(string)
		e.routes = append(e.routes, header.Route{Exchange: exchange, RoutingKey: routingKey})
	}
	delete(d.Headers, envelopeHeader)
	if cc, ok := t["cc"].([]any); ok {
		d.Headers[ccHeader] = cc
	}
	if user := field[string](t, "user"); user != "" {
		d.UserId = user
	}
	d.RoutingKey, d.Expiration, d.Priority = e.to.RoutingKey, field[string](t, "expiration"), uint8(field[int16](t, "priority"))
	return e, nil
}
