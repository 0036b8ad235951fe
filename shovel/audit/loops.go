package audit

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// maxPasses is how often rules may send a message through rabbit-qps again, each time by a new route.
	maxPasses = 8
	// maxFollowed bounds the routes that are followed for one message.
	maxFollowed = 64
	// maxRemembered bounds each map, since publishers choose the routes.
	maxRemembered = 10_000
)

// Loops finds messages whose destination leads back to the entrance. It needs no header and asks
// the broker nothing: a delivery names the exchange that it was published to, which proves that
// this route leads to ingress. The zero value is ready, and is safe for concurrent use.
type Loops struct {
	mu sync.Mutex
	// entrances are the exchanges through which messages have arrived.
	entrances map[string]bool
	// passes has, for a route that a message was sent back to an entrance by, the passes that it had made.
	passes map[header.Route]int
}

// Check returns why a message must not be delivered, or "". from is the delivery's exchange and
// routing key. reroute gives the destinations that the same message would have with another
// routing key; it is called only for those that are entrances.
func (l *Loops) Check(from header.Route, to []header.Route, reroute func(routingKey string) []header.Route) (fault string) {
	// What a worker republishes, or a retry queue dead-letters, starts afresh.
	if from.Exchange == "" || mgmt.OwnExchange(from.Exchange) {
		return ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	remember(&l.entrances, from.Exchange, true)
	seen := map[header.Route]bool{}
	var follow func(path, next []header.Route) []header.Route
	follow = func(path, next []header.Route) []header.Route {
		if slices.Contains(next, from) {
			return append(path, from)
		}
		for _, route := range next {
			if l.entrances[route.Exchange] && !seen[route] && len(seen) < maxFollowed {
				seen[route] = true
				if loop := follow(append(path, route), reroute(route.RoutingKey)); loop != nil {
					return loop
				}
			}
		}
		return nil
	}
	if loop := follow(nil, to); loop != nil {
		return "it would go round a loop: " + describe(loop)
	}
	return l.countPass(from, to)
}

// countPass catches a loop in which no route repeats, as when a rule adds to the routing key.
func (l *Loops) countPass(from header.Route, to []header.Route) (fault string) {
	passes := l.passes[from] + 1
	for _, route := range to {
		if !l.entrances[route.Exchange] {
			continue
		}
		if passes > maxPasses {
			return fmt.Sprintf("it has gone round a loop %d times, with a new routing key each time: %s", maxPasses, describe([]header.Route{from}))
		}
		// The lowest count stands, so that messages which cross between two routes do not raise each other's.
		if known, ok := l.passes[route]; !ok || passes < known {
			remember(&l.passes, route, passes)
		}
	}
	return ""
}

func remember[K comparable, V bool | int](m *map[K]V, key K, value V) {
	if *m == nil || len(*m) >= maxRemembered {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func describe(loop []header.Route) string {
	steps := make([]string, len(loop))
	for i, route := range loop {
		steps[i] = fmt.Sprintf("exchange %q with routing key %q", route.Exchange, route.RoutingKey)
	}
	return "its destination, " + strings.Join(steps, " and then ") + ", leads back to rabbit-qps"
}
