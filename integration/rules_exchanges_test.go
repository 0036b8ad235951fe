package integration

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// ruleTwin is a binding, and the condition that should do the same.
type ruleTwin struct {
	key       string
	arguments amqp.Table
	condition string
}

func TestRulesDoTheWorkOfEachExchangeType(t *testing.T) {
	t.Parallel()
	byKey := func(format string, keys ...string) (twins []ruleTwin) {
		for _, key := range keys {
			twins = append(twins, ruleTwin{key: key, condition: fmt.Sprintf(format, key)})
		}
		return twins
	}
	for kind, twins := range map[string][]ruleTwin{
		"direct": byKey("routing_key == %q", "a", "a", "b", "A", "a.b", "*", ""),
		"fanout": {{condition: "true"}, {key: "ignored", condition: "true"}, {condition: "true"}},
		"topic": byKey("topic(routing_key, %q)",
			"a", "*", "", "a.*", "*.b", "a.#", "#.b", "a.#.b", "#.a.#", "*.*.#", "#.#.b", "*.#.*.a", "a..b", "a.", "ab*"),
		"headers": {
			{arguments: amqp.Table{"x-match": "all", "format": "pdf", "size": int32(1)}, condition: `headers.format == "pdf" and headers.size == 1`},
			{arguments: amqp.Table{"x-match": "any", "format": "zip", "size": int64(2)}, condition: `headers.format == "zip" or headers.size == 2`},
			{arguments: amqp.Table{"x-match": "all", "signed": true}, condition: `headers.signed`},
			{arguments: amqp.Table{"x-match": "all", "Format": nil, "size": nil}, condition: `"Format" in headers and "size" in headers`},
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			compareRulesWithExchange(t, kind, twins)
		})
	}
}

func compareRulesWithExchange(t *testing.T, kind string, twins []ruleTwin) {
	r := rig.New(t)
	ch := r.Channel()
	r.Queue("unrouted", nil)
	require.NoError(t, ch.ExchangeDeclare("unrouted", "fanout", true, false, false, false, nil))
	require.NoError(t, ch.QueueBind("unrouted", "", "unrouted", false, nil))
	require.NoError(t, ch.ExchangeDeclare("real", kind, true, false, false, false, amqp.Table{"alternate-exchange": "unrouted"}))

	// Each queue that the broker fills has one that the rules should fill alike.
	pairs := map[string]string{"unrouted": rig.DeadQueue}
	content := "rules:\n  - {name: start, then: {key: 1, delay: 0, to: []}}\n"
	for i, twin := range twins {
		bound, ruled := fmt.Sprint("bound", i), fmt.Sprint("ruled", i)
		pairs[bound] = ruled
		r.Queue(bound, nil)
		r.Queue(ruled, nil)
		require.NoError(t, ch.QueueBind(bound, twin.key, "real", false, twin.arguments))
		content += fmt.Sprintf("  - {name: %s, if: %q, then: {add: %[1]s}}\n", ruled, twin.condition)
	}
	sidecar := r.Start("--rules", ruleFile(t, content))

	direct, limited := r.Publisher(), r.Publisher()
	direct.Exchange = "real"
	random := rand.New(rand.NewPCG(8, 8))
	for i := range 400 {
		key, headers := randomRouting(random)
		msg := amqp.Publishing{Headers: headers, Body: []byte(strconv.Itoa(i) + " " + key)}
		direct.PublishTo(key, msg)
		limited.PublishTo(key, msg)
	}
	direct.Flush()
	limited.Flush()

	counts := map[string]int{}
	for bound, ruled := range pairs {
		n := r.Ready(bound)
		require.True(t, n > 0 || bound == "unrouted", "no generated message reaches %s", bound)
		rig.Await(t, rig.Patience, ruled+" to fill", func() bool { return r.Ready(ruled) >= n })
		counts[bound] = n
	}
	sidecar.Stop()
	for bound, ruled := range pairs {
		n := counts[bound]
		require.Equal(t, n, r.Ready(ruled), ruled)
		require.Equal(t, r.Inbox(bound).Await(n).Bodies(), r.Inbox(ruled).Await(n).Bodies(), ruled)
	}
}

func randomRouting(random *rand.Rand) (key string, headers amqp.Table) {
	words := make([]string, random.IntN(5))
	for i := range words {
		choices := []string{"a", "a", "a", "b", "b", "A", "", "ab*"}
		words[i] = choices[random.IntN(len(choices))]
	}
	if key = strings.Join(words, "."); random.IntN(20) == 0 {
		key = []string{"*", "a..b", "a."}[random.IntN(3)]
	}
	headers = amqp.Table{}
	for _, header := range []struct {
		name    string
		choices []any
	}{
		{"format", []any{"pdf", "zip", "PDF"}},
		{"Format", []any{"pdf"}},
		{"size", []any{int8(1), int64(1), int16(2), int32(3), "large"}},
		{"signed", []any{true, false}},
	} {
		if i := random.IntN(len(header.choices) + 1); i < len(header.choices) {
			headers[header.name] = header.choices[i]
		}
	}
	return key, headers
}
