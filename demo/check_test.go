package demo

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func TestChecksNoticeEachKindOfWrongOutcome(t *testing.T) {
	a := act{
		messages: []message{
			{text: "paced", count: 2, key: "k", headers: rate("1/s"), reaches: to("a")},
			{text: "late", headers: amqp.Table{"x-delay": int32(500)}, reaches: to("a")},
			{text: "stray"},
		},
		orders: []order{{"a claim", "late", "paced #2"}},
	}
	type seen struct {
		letter int
		queue  string
		at     time.Duration
	}
	first, late, second := seen{0, "a", 0}, seen{2, "a", 500 * ms}, seen{1, "a", 1000 * ms}
	for want, arrivals := range map[string][]seen{
		"": {first, late, second},
		"late reached nobody, and should have reached a":          {first, second},
		"late reached a and a, and should have reached a":         {first, late, late, second},
		"stray reached b, and should have reached nobody":         {first, late, second, {3, "b", 0}},
		"late arrived after 0.49s":                                {first, {2, "a", 490 * ms}, second},
		"paced #2 arrived at 0.90s, and was not due before 0.99s": {first, late, {1, "a", 900 * ms}},
		"late arrived after paced #2":                             {first, second, {2, "a", 1100 * ms}},
	} {
		record := newTake(a)
		for _, s := range arrivals {
			record.arrive(s.letter, s.queue, record.began.Add(s.at))
		}
		got := ""
		for _, v := range check(record) {
			got += v.instead
		}
		assert.Equal(t, want, got)
	}
}

// A message that a borrowed sidecar could not deliver would stay among its dead letters.
func TestEveryThrottledMessageIsValidAndHasSomewhereToGo(t *testing.T) {
	for _, d := range All {
		for _, a := range d.acts {
			for _, m := range a.messages {
				if !a.usesSidecar() {
					continue
				}
				_, err := header.Read(m.headers, map[string]string{"qps-key": m.key}, m.priority, m.queue)
				assert.NoError(t, err, "%s: %s", d.Name, m.text)
				assert.NotEmpty(t, m.reaches, "%s: %s", d.Name, m.text)
				for _, name := range m.reaches {
					assert.True(t, slices.ContainsFunc(a.branches, func(b branch) bool { return b.queue == name }), "%s: %s", d.Name, name)
				}
			}
		}
	}
}

func TestLazyModeMattersBefore312(t *testing.T) {
	for version, want := range map[string]bool{"3.10.8": true, "3.11.28": true, "3.12.0": false, "4.2.5": false, "4.3.0-rc.1": false, "": false} {
		assert.Equal(t, want, lazyModeMatters(version), version)
	}
}
