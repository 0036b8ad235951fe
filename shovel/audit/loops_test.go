package audit

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func route(text string) header.Route {
	exchange, key, _ := strings.Cut(text, "/")
	return header.Route{Exchange: exchange, RoutingKey: key}
}

// byKey stands for rules that choose a destination by routing key; others go to a queue.
func byKey(destinations map[string]string) func(string) []header.Route {
	return func(key string) []header.Route { return []header.Route{route(destinations[key])} }
}

func TestLoops(t *testing.T) {
	prefixing := func(key string) []header.Route { return []header.Route{route("events/paced." + key)} }
	for name, c := range map[string]struct {
		from  string
		rules func(string) []header.Route
		// bound are the beginnings of the routes that lead to ingress.
		bound     []string
		delivered int
		fault     string
	}{
		"to where it came from":  {"events/a", byKey(map[string]string{"a": "events/a"}), []string{"events/"}, 0, `"events" with routing key "a", leads back`},
		"to a bound exchange":    {"qps_exchange/a", byKey(map[string]string{"a": "events/a"}), []string{"events/"}, 1, `"events"`},
		"into a loop":            {"events/a", byKey(map[string]string{"a": "events/b", "b": "events/b"}), []string{"events/"}, 1, `"b"`},
		"round two keys":         {"events/a", byKey(map[string]string{"a": "events/b", "b": "events/a"}), []string{"events/"}, 0, `"b" and then exchange "events" with routing key "a"`},
		"round three exchanges":  {"x/a", byKey(map[string]string{"a": "y/b", "b": "z/c", "c": "x/a"}), []string{"x/", "y/", "z/"}, 2, `"x" with routing key "a" and then exchange "y"`},
		"with a growing key":     {"events/a", prefixing, []string{"events/"}, maxPasses, "a new routing key each time"},
		"to an unbound key":      {"events/a", prefixing, []string{"events/a"}, 1, ""},
		"to an unbound exchange": {"x/a", byKey(map[string]string{"a": "y/b", "b": "x/a"}), []string{"x/"}, 1, ""},
		"through two stages":     {"x/a", byKey(map[string]string{"a": "x/b", "b": "/work"}), []string{"x/"}, 2, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var loops Loops
			from, delivered, fault := route(c.from), 0, ""
			for arrives := true; arrives && delivered < 100; delivered++ {
				to := c.rules(from.RoutingKey)
				if fault = loops.Check(from, to, c.rules); fault != "" {
					break
				}
				from, arrives = to[0], false
				for _, bound := range c.bound {
					arrives = arrives || strings.HasPrefix(from.Exchange+"/"+from.RoutingKey, bound)
				}
			}
			require.Equal(t, c.delivered, delivered)
			require.Equal(t, c.fault == "", fault == "", fault)
			require.Contains(t, fault, c.fault)
		})
	}
}

func TestMessagesThatCrossBetweenTwoRoutesAreNoLoop(t *testing.T) {
	var loops Loops
	east, west := byKey(map[string]string{"a": "y/b"}), byKey(map[string]string{"b": "x/a"})
	for range 3 * maxPasses {
		require.Empty(t, loops.Check(route("x/a"), east("a"), east))
		require.Empty(t, loops.Check(route("y/b"), west("b"), west))
	}
}

func TestLoopsRemembersLittle(t *testing.T) {
	var loops Loops
	for i := range 3 * maxRemembered {
		require.Empty(t, loops.Check(route(fmt.Sprint(i, "/a")), []header.Route{route(fmt.Sprint(i, "/b"))}, byKey(nil)))
	}
	require.LessOrEqual(t, max(len(loops.entrances), len(loops.passes)), maxRemembered)
}
