package message

import (
	"fmt"
	"maps"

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

// Envelope is what travels with a dead letter, and with a message that the first
// release parked. It also hides what the broker would act on: CC, expiration and priority.
type Envelope struct {
	to header.Route
	// At is when it died or joined its line, and Expires is 0 if it does not. Both are on the wall clock.
	At, Expires qps.Time
	// Place orders the messages in a quorum queue of the first release.
	Place  int64
	set    map[string]string
	routes []header.Route
	// key is for people who look at dead letters.
	key string
	// unruled dead letters meet the rules again when they are replayed.
	unruled bool
}

// seal puts content in the envelope.
func (e Envelope) seal(content amqp.Publishing) amqp.Publishing {
	t := amqp.Table{"v": envelopeFormat, "to": e.to.RoutingKey, "at": int64(e.At)}
	putIfSet(t, "exchange", e.to.Exchange)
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
func unseal(d *amqp.Delivery) (Envelope, error) {
	t := field[amqp.Table](d.Headers, envelopeHeader)
	if t["v"] != envelopeFormat {
		return Envelope{}, fmt.Errorf("it was in a queue of rabbit-qps's own without a %s header of format %d", envelopeHeader, envelopeFormat)
	}
	wallTime := func(name string) qps.Time {
		if at := field[int64](t, name); at != 0 {
			return qps.Time(at + field[int64](t, "step"))
		}
		return 0
	}
	e := Envelope{
		to: header.Route{Exchange: field[string](t, "exchange"), RoutingKey: field[string](t, "to")},
		At: wallTime("at"), Expires: wallTime("expires"),
		Place: field[int64](t, "n"), key: field[string](t, "key"), unruled: field[bool](t, "unruled"),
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
