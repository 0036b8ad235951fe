package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lines makes a file with one rule to a line, from line 2.
func lines(rules ...string) string {
	file := "rules:\n"
	for i, rule := range rules {
		file += fmt.Sprintf("  - {name: r%d, %s}\n", i, rule)
	}
	return file
}

func numbered(format string, from, to int) string {
	var items []string
	for i := from; i <= to; i++ {
		items = append(items, fmt.Sprintf(format, i))
	}
	return strings.Join(items, ", ")
}

const sometimes = "if: headers.a, "

func TestRulesThatOnlyMakeDeadLettersAreRefused(t *testing.T) {
	const exchange, nowhere = "max_ready counts the first destination", "no destination is left"
	limits := func(from, to int) string { return "then: {limits: {" + numbered("l%d: 1/s", from, to) + "}}" }
	for _, c := range []struct {
		file string
		line int
		why  string
	}{
		{ruleWith("then:", "  to: {exchange: x}", "  max_ready: 5"), 5, exchange},
		{lines(sometimes + "else: {max_ready: 5, to: [{exchange: x}, q]}"), 2, exchange},
		{lines(`then: {max_ready: 5, to: {exchange: "x*"}}`), 2, exchange},
		{lines("then: {max_ready: 5, to: {exchanges_from: h, allow: x}}"), 2, exchange},
		{lines("then: {max_ready: 5, remove: $own, add: {exchange: x}}"), 2, exchange},
		{lines("then: {max_ready: 5}", sometimes+"then: {to: {exchange: x}}", sometimes+"then: {add: q}"), 3, exchange},
		{lines(sometimes+"then: {to: {exchange: x}}", sometimes+"then: {reject: closed}", "then: {max_ready: 5}"), 2, exchange},
		{lines("then: {max_ready: 5, to: {exchange: x}, stop: true}", "then: {to: q}"), 2, exchange},
		{lines(sometimes + "then: {to: []}"), 2, nowhere},
		{lines("then: {remove: $own}", "then: {rate: 1/s}"), 2, nowhere},
		{lines(limits(1, 5), sometimes+limits(5, 9)), 3, "more than 8 limits"},
		{lines("then: {add: qps_dead}"), 2, "rabbit-qps's own"},
		{lines("then: {to: {exchange: qps.eu_exchange}}"), 2, "rabbit-qps's own"},
		{lines(`then: {to: {exchange: "amq.*"}}`), 2, "never matches"},
		{lines("then: {to: [" + numbered("q%d", 1, 33) + "]}"), 2, "a message may have 32"},
		{lines("then: {limits: {a: {rate: 1/s cost=2, cost: body_size}}}"), 2, "repeated option"},
	} {
		_, err := Parse("rules.yaml", []byte(c.file))
		if assert.ErrorContains(t, err, c.why, c.file) {
			assert.ErrorContains(t, err, fmt.Sprintf("rules.yaml:%d: ", c.line), c.file)
		}
	}
}

func TestRulesWithAWayThroughAreValid(t *testing.T) {
	for _, file := range []string{
		lines("then: {max_ready: 5, to: [q, {exchange: x}]}"),
		lines("then: {max_ready: 5, add: {exchange: x}}"),
		lines("then: {max_ready: 5, to: [$own, {exchange: x}]}"),
		lines(`then: {max_ready: 5, to: [{exchange: "x*"}, q]}`),
		lines(sometimes + "then: {max_ready: 5}, else: {to: {exchange: x}}"),
		lines(sometimes+"then: {max_ready: 5}", "if: not headers.a, then: {to: {exchange: x}}"),
		lines(sometimes+"then: {to: {exchange: x}, stop: true}", "then: {max_ready: 5}"),
		lines(sometimes+"then: {max_ready: 5, goto: r2}", "then: {to: {exchange: x}}", "then: {}"),
		lines("then: {max_ready: 5, to: [{exchange: x}, q]}", "then: {remove: {exchange: x}}"),
		lines("then: {to: []}", sometimes+"then: {add: q}"),
		lines("then: {add: q}", "then: {remove: $own}"),
		lines("then: {limits: {"+numbered("l%d: 1/s", 1, 8)+"}}", "then: {limits: {L1: 2/s}}"),
		lines("then: {to: [qps_mine, {exchange: amq.topic}]}"),
		lines("then: {reject: closed}"),
	} {
		_, err := Parse("rules.yaml", []byte(file))
		assert.NoError(t, err, file)
	}
}

func BenchmarkParseTheMostRules(b *testing.B) {
	rules := make([]string, maxRules)
	for i := range rules {
		rules[i] = fmt.Sprintf("if: headers.a == %d, then: {to: q, max_ready: 5, limits: {l%[1]d: 1/s}}, else: {to: p, rate: 1/s}", i)
	}
	for b.Loop() {
		_, err := Parse("rules.yaml", []byte(lines(rules...)))
		require.NoError(b, err)
	}
}
