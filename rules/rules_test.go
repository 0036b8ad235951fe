package rules

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

var fridayNight = time.Date(2030, 1, 4, 23, 30, 0, 0, time.UTC)

func mustParse(t testing.TB, content string) *Set {
	t.Helper()
	set, err := Parse("rules.yaml", []byte(content))
	require.NoError(t, err)
	return set
}

// always makes a file with one unconditional rule for each action.
func always(actions ...string) string {
	content := "rules:\n"
	for i, action := range actions {
		content += fmt.Sprintf("  - {name: r%d, then: {%s}}\n", i, action)
	}
	return content
}

func toWork(headers amqp.Table) *amqp.Delivery {
	return &amqp.Delivery{RoutingKey: "work", Headers: headers}
}

func queues(names ...string) (routes []header.Route) {
	for _, name := range names {
		routes = append(routes, header.Route{RoutingKey: name})
	}
	return routes
}

func TestFlow(t *testing.T) {
	set := mustParse(t, `
rules:
  - {name: a, if: headers.a, then: {stop: true, rate: 1/s}}
  - {name: b, if: headers.b, then: {goto: d}, else: {burst: 2}}
  - {name: c, if: headers.c, then: {reject: not today}}
  - {name: d, then: {rate: 2/s}}
`)
	for header, want := range map[string]Outcome{
		"a": {Set: map[string]string{"qps-rate": "1/s"}},
		"b": {Set: map[string]string{"qps-rate": "2/s"}},
		"c": {Set: map[string]string{"qps-burst": "2"}, Reject: `rule "c": not today`},
		"d": {Set: map[string]string{"qps-burst": "2", "qps-rate": "2/s"}},
	} {
		assert.Equal(t, want, set.Apply(toWork(amqp.Table{header: true}), fridayNight, nil), header)
	}
	_, steps := set.Explain(toWork(amqp.Table{"b": true}), fridayNight, nil)
	require.Equal(t, []Step{{"a", true, false}, {"b", true, true}, {"c", false, false}, {"d", true, true}}, steps)
	require.Equal(t, Outcome{}, mustParse(t, "rules: []").Apply(toWork(nil), fridayNight, nil))
}

func TestSettings(t *testing.T) {
	set := mustParse(t, always(
		`key: '"first"', lock: '"all"', cost: 2, rate: 10/min, delay: 2s, burst: 3, max_priority: 5, max_ready: 7, order: lifo`,
		`batch_size: 10, batch_timeout: 1s, batch_combine: yes, x_delay: 1h, limits: {OpenAI: 5/s burst=2}`,
		`key: 'headers.tenant + ":" + headers.user', limits: {tokens: {rate: 9/s, burst: 8, cost: headers.n * 2}}`,
	))
	require.Equal(t, Outcome{Set: map[string]string{
		"qps-key": "007:42", "qps-delay-lock-key": "all", "qps-cost": "2", "qps-rate": "10/min", "qps-delay": "2s", "qps-burst": "3",
		"qps-max-priority": "5", "qps-max-ready": "7", "qps-order": "lifo", "qps-batch-size": "10", "qps-batch-timeout": "1s",
		"qps-batch-combine": "yes", "x-delay": "1h", "qps-limit-openai": "5/s burst=2", "qps-limit-tokens": "9/s burst=8 cost=3",
	}}, set.Apply(toWork(amqp.Table{"tenant": []byte("007"), "user": int8(42), "n": "1.5"}), fridayNight, nil))

	require.Equal(t, `rule "r2": key headers.tenant + ":" + headers.user has no usable value for this message`,
		set.Apply(toWork(amqp.Table{"qps-key": "mine"}), fridayNight, nil).Reject)
}

func TestACostFromAHeaderIsOnlyANumber(t *testing.T) {
	set := mustParse(t, always(`limits: {tokens: {rate: 9/s, cost: headers.n}}`))
	require.Contains(t, set.Apply(toWork(amqp.Table{"n": "1 burst=1000000"}), fridayNight, nil).Reject, "cost headers.n has no usable value")
}

func TestTimezone(t *testing.T) {
	const weekend = `rules: [{name: weekend, if: time.weekday == "Saturday", then: {reject: closed}}]`
	require.Empty(t, mustParse(t, weekend).Apply(toWork(nil), fridayNight.In(time.FixedZone("host", 7200)), nil).Reject)
	require.NotEmpty(t, mustParse(t, weekend+"\ntimezone: Europe/Berlin").Apply(toWork(nil), fridayNight, nil).Reject)
}

func TestRouting(t *testing.T) {
	dir := NewDirectory(
		[]string{"a.2", "a.1", "ab1", "work", "qps_dead", "qps.blue_ingress", "amq.gen-1"},
		[]string{"", "amq.topic", "qps_exchange", "events"})
	const from = `add: {queues_from: also, allow: ["*"], deny: ["/a\\.[2-9]/"]}`
	events := []header.Route{{Exchange: "events", RoutingKey: "work"}}
	for _, c := range []struct {
		actions []string
		headers amqp.Table
		want    []header.Route
		reject  string
	}{
		{actions: []string{"add: [x, 007, x, {queue: work}]"}, want: queues("work", "x", "007")},
		{actions: []string{"add: work", "remove: other"}},
		{actions: []string{"to: []", "add: $own"}},
		{actions: []string{"add: x, remove: work"}, want: queues("x")},
		{actions: []string{"add: x", "remove: $own"}, want: queues("x")},
		{actions: []string{"add: work, remove: $own"}},
		{actions: []string{"add: x", "to: y"}, want: queues("y")},
		{actions: []string{`to: "a.*"`}, want: queues("a.1", "a.2")},
		{actions: []string{`to: "/a.1|2/"`}, want: queues("a.1", "ab1")},
		{actions: []string{`to: "*", remove: a.2`}, want: queues("a.1", "ab1", "work")},
		{actions: []string{`to: {exchange: "*"}`}, want: events},
		{actions: []string{`add: {exchange: events}, remove: "*"`}, want: events},
		{actions: []string{`to: {exchange: e, routing_key: ""}`}, want: []header.Route{{Exchange: "e"}}},
		{actions: []string{`add: x, remove: {exchange: "ev*"}`}, headers: amqp.Table{"QPS-Exchange": []byte("events")}, want: queues("x")},
		{actions: []string{`remove: [work, {exchange: events, routing_key: other}]`}, headers: amqp.Table{"qps-exchange": "events"}},
		{actions: []string{"remove: work"}, reject: "no destination"},
		{actions: []string{`to: "none*"`}, reject: "no destination"},
		{actions: []string{from}},
		{actions: []string{from}, headers: amqp.Table{"also": " x, a.1,,x"}, want: queues("work", "x", "a.1")},
		{actions: []string{from}, headers: amqp.Table{"also": []any{"x,y", []byte("z"), int8(5)}}, want: queues("work", "x,y", "z", "5")},
		{actions: []string{from}, headers: amqp.Table{"also": "x,a.2"}, reject: `names "a.2", which is not allowed`},
		{actions: []string{from}, headers: amqp.Table{"also": "qps_dead"}, reject: "not allowed"},
		{actions: []string{from}, headers: amqp.Table{"also": strings.Repeat("x", 256)}, reject: "not allowed"},
		{actions: []string{from}, headers: amqp.Table{"also": amqp.Table{}}, reject: "unreadable"},
		{actions: []string{"to: {exchanges_from: also, allow: events}"}, headers: amqp.Table{"also": "events"}, want: events},
		{actions: []string{"to: {exchanges_from: also, allow: events}"}, headers: amqp.Table{"also": "events2"}, reject: "not allowed"},
	} {
		got := mustParse(t, always(c.actions...)).Apply(toWork(c.headers), fridayNight, dir)
		assert.Equal(t, c.want, got.Routes, c.actions)
		assert.Contains(t, got.Reject, c.reject, c.actions)
		assert.Equal(t, c.reject == "", got.Reject == "", got.Reject)
	}
}

func TestAMessageWithoutARoutingKeyHasNoDestinationOfItsOwn(t *testing.T) {
	require.Equal(t, Outcome{Routes: queues("x")}, mustParse(t, always("add: [x, $own]")).Apply(&amqp.Delivery{}, fridayNight, nil))
}

func TestPatternsNeedADirectoryAndHaveALimit(t *testing.T) {
	require.False(t, mustParse(t, always(`remove: "q*", add: {queues_from: h, allow: "*"}`)).NeedsDirectory())
	set := mustParse(t, always(`to: "q*"`))
	require.True(t, set.NeedsDirectory())
	require.Contains(t, set.Apply(toWork(nil), fridayNight, nil).Reject, "no listing")
	var names []string
	for i := range MaxRoutes + 1 {
		names = append(names, fmt.Sprint("q", i))
	}
	require.Len(t, set.Apply(toWork(nil), fridayNight, NewDirectory(names[1:], nil)).Routes, MaxRoutes)
	require.Contains(t, set.Apply(toWork(nil), fridayNight, NewDirectory(names, nil)).Reject, "more than 32")
}

func TestFilters(t *testing.T) {
	set := mustParse(t, "filters: {min_body: 1, max_body: 1 KiB, max_header_size: 30, max_header_depth: 2}")
	for _, c := range []struct {
		body    int
		headers amqp.Table
		want    string
	}{
		{1, nil, ""},
		{1024, amqp.Table{"a": []any{true}}, ""},
		{1, amqp.Table{"a": strings.Repeat("x", 23)}, ""},
		{0, nil, "filter min_body: the body has 0 bytes; accepted: at least 1"},
		{1025, nil, "filter max_body: the body has 1025 bytes; accepted: at most 1024"},
		{1, amqp.Table{"a": strings.Repeat("x", 24)}, "filter max_header_size: the headers have 31 bytes; accepted: at most 30"},
		{1, amqp.Table{"a": []any{amqp.Table{}}}, "filter max_header_depth: the headers are 3 deep; accepted: at most 2"},
	} {
		assert.Equal(t, c.want, set.Apply(&amqp.Delivery{Body: make([]byte, c.body), Headers: c.headers}, fridayNight, nil).Reject)
	}
}

func TestApplyIsSafeForConcurrentUse(t *testing.T) {
	set := mustParse(t, always("rate: 1/s", `key: 'string(headers.n * 2) + (headers.n in [1, "x"] ? "" : "")', add: "q*"`))
	dir := NewDirectory([]string{"q1"}, nil)
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for range 500 {
				d := toWork(amqp.Table{"n": worker})
				before := maps.Clone(d.Headers)
				want := Outcome{Set: map[string]string{"qps-rate": "1/s", "qps-key": fmt.Sprint(2 * worker)}, Routes: queues("work", "q1")}
				assert.Equal(t, want, set.Apply(d, fridayNight, dir))
				assert.Equal(t, before, d.Headers)
			}
		})
	}
	group.Wait()
	require.Equal(t, map[string]string{"qps-rate": "1/s"}, set.rules[0].then.fixed)
	require.EqualValues(t, 2000, set.rules[1].matches.Load())
}
