package rules

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules/condition"
)

const (
	// MaxRoutes is the most destinations that one message may have.
	MaxRoutes = 32
	// maxNameBytes is AMQP's limit on a name or a routing key.
	maxNameBytes = 255
)

// routing is an action's change to a message's destinations. Its parts apply
// in the order of these fields, so a removal wins over an addition.
type routing struct {
	clear, removeOwn bool
	add, remove      []*target
}

// target is an entry under to, add or remove.
type target struct {
	// own is true for the destination that the publisher gave.
	own      bool
	exchange bool
	name     pattern
	// routingKey, for an exchange, is nil to keep the message's own.
	routingKey *string
	// header, if not empty, holds the names, which allow and deny restrict.
	header      string
	allow, deny []pattern
}

// pattern is an exact name, unless it has a regexp.
type pattern struct {
	text   string
	regexp *regexp.Regexp
}

func (p pattern) matches(name string) bool {
	if p.regexp != nil {
		return p.regexp.MatchString(name)
	}
	return name == p.text
}

// exact is true for an entry that always stands for the one name that it gives.
func (t *target) exact() bool { return t.name.text != "" && t.name.regexp == nil }

func (t *target) route(name, routingKey string) header.Route {
	switch {
	case !t.exchange:
		return header.Route{RoutingKey: name}
	case t.routingKey != nil:
		routingKey = *t.routingKey
	}
	return header.Route{Exchange: name, RoutingKey: routingKey}
}

func (t *target) covers(r header.Route) bool {
	if !t.exchange {
		return r.Exchange == "" && t.name.matches(r.RoutingKey)
	}
	return r.Exchange != "" && t.name.matches(r.Exchange) && (t.routingKey == nil || *t.routingKey == r.RoutingKey)
}

func (r *routing) removes(route header.Route) bool {
	return slices.ContainsFunc(r.remove, func(t *target) bool { return t.covers(route) })
}

func isOurs(route header.Route) bool {
	return mgmt.OwnExchange(route.Exchange) || route.Exchange == "" && mgmt.OwnQueue(route.RoutingKey)
}

// Undeliverable says why a message with these destinations is a dead letter
// whatever exists on the broker, if it is. There must be at least one.
func Undeliverable(routes []header.Route, maxReady int) string {
	if i := slices.IndexFunc(routes, isOurs); i >= 0 {
		return fmt.Sprintf("its destination, %q, is one of rabbit-qps's own", cmp.Or(routes[i].Exchange, routes[i].RoutingKey))
	}
	if maxReady > 0 && routes[0].Exchange != "" {
		return fmt.Sprintf("qps-max-ready needs a queue as the first destination, not exchange %q", routes[0].Exchange)
	}
	return ""
}

// itinerary is one message's destinations while the rules run.
type itinerary struct {
	delivery  *amqp.Delivery
	directory *Directory
	own       header.Route
	// routes is nil until an action touches it.
	routes []header.Route
	// removedCopies are the queues in its CC header that an action has removed.
	removedCopies []header.Route
}

func (it *itinerary) apply(r *routing) (refusal string) {
	if it.routes == nil {
		it.own, it.routes = condition.OwnRoute(it.delivery), make([]header.Route, 0, 4)
		// With no routing key and no exchange, a publisher has named nothing.
		if it.own != (header.Route{}) {
			it.routes = append(it.routes, it.own)
		}
	}
	it.routes = slices.DeleteFunc(it.routes, func(route header.Route) bool {
		return r.clear || r.removeOwn && route == it.own || r.removes(route)
	})
	copies, _ := it.delivery.Headers["CC"].([]any)
	for _, copied := range copies {
		if name, _ := header.Text(copied); r.removes(header.Route{RoutingKey: name}) {
			it.removedCopies = append(it.removedCopies, header.Route{RoutingKey: name})
		}
	}
	for _, t := range r.add {
		names, refusal := []string{t.name.text}, ""
		switch {
		case t.header != "":
			names, refusal = t.namedIn(it.delivery.Headers)
		case t.name.regexp != nil && it.directory == nil:
			refusal = fmt.Sprintf("there is no listing of names to match %q against", t.name.text)
		case t.name.regexp != nil:
			names = it.directory.expand(t)
		}
		if refusal != "" {
			return refusal
		}
		for _, name := range names {
			route := t.route(name, it.own.RoutingKey)
			if t.own {
				route = it.own
			}
			if route == (header.Route{}) || slices.Contains(it.routes, route) || r.removes(route) {
				continue
			}
			if len(it.routes) == MaxRoutes {
				return fmt.Sprintf("the message would have more than %d destinations", MaxRoutes)
			}
			it.routes = append(it.routes, route)
		}
	}
	return ""
}

func (it *itinerary) result() (routes []header.Route, refusal string) {
	// The broker reads CC at the first destination, as names of queues if that is one.
	for _, route := range it.removedCopies {
		if len(it.routes) > 0 && it.routes[0].Exchange == "" && !slices.Contains(it.routes, route) {
			return nil, fmt.Sprintf("its CC names queue %.64q, which the rules remove", route.RoutingKey)
		}
	}
	switch {
	case it.routes == nil, len(it.routes) == 1 && it.routes[0] == it.own:
		return nil, ""
	case len(it.routes) == 0:
		return nil, "the rules left the message no destination"
	}
	return it.routes, ""
}

// namedIn reads the destinations that a publisher asks for: an array, or text
// with commas, for clients that cannot send an array.
func (t *target) namedIn(headers amqp.Table) (names []string, refusal string) {
	raw := condition.Header(headers, t.header)
	items, isArray := raw.([]any)
	if !isArray {
		items = []any{raw}
	}
	for _, item := range items {
		text, ok := header.Text(item)
		if !ok && item != nil {
			return nil, fmt.Sprintf("header %q is unreadable; accepted: an array of names, or names with commas between them", t.header)
		}
		parts := []string{text}
		if !isArray {
			parts = strings.Split(text, ",")
		}
		for _, name := range parts {
			if name = strings.TrimSpace(name); name == "" || slices.Contains(names, name) {
				continue
			}
			if !t.permits(name) {
				return nil, fmt.Sprintf("header %q names %.64q, which is not allowed", t.header, name)
			}
			if names = append(names, name); len(names) > MaxRoutes {
				return nil, fmt.Sprintf("header %q names more than %d destinations", t.header, MaxRoutes)
			}
		}
	}
	return names, ""
}

func (t *target) permits(name string) bool {
	matches := func(p pattern) bool { return p.matches(name) }
	allows := func(p pattern) bool { return matches(p) && (p.regexp == nil || !reserved.MatchString(name)) }
	return len(name) <= maxNameBytes && slices.ContainsFunc(t.allow, allows) && !slices.ContainsFunc(t.deny, matches)
}
