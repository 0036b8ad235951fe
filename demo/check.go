package demo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// timerSlack is what the limit's guarantee allows for a late timer.
const timerSlack = 5 * time.Millisecond

// verdict is a claim, and what was seen instead if it is false.
type verdict struct{ claim, instead string }

// check judges by order and by "not before", so that a slow machine fails no demo.
func check(t *take) []verdict {
	routes := checkRoutes(t)
	if routes.instead != "" {
		return []verdict{routes}
	}
	verdicts := append([]verdict{routes}, checkDelays(t)...)
	verdicts = append(verdicts, checkPaces(t)...)
	for _, o := range t.orders {
		v := verdict{claim: o.claim}
		if t.labelled(o.first).arrivals[0].place > t.labelled(o.then).arrivals[0].place {
			v.instead = fmt.Sprintf("%s arrived after %s", o.first, o.then)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

func checkRoutes(t *take) verdict {
	v := verdict{claim: "every message went where it should, once"}
	if t.sample > 0 {
		v.claim = fmt.Sprintf("the first %d went where they should, once", t.sample)
	}
	for _, l := range t.judged() {
		var reached []string
		for _, a := range l.arrivals {
			reached = append(reached, a.queue)
		}
		if got, want := listed(reached), listed(l.reaches); got != want {
			v.instead = fmt.Sprintf("%s reached %s, and should have reached %s", l.label, got, want)
			break
		}
	}
	return v
}

func listed(queues []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(queues)), " and "), "nobody")
}

// delay is the message's x-delay.
func (m *message) delay() time.Duration {
	delay, _ := header.Duration(m.headers["x-delay"])
	return delay
}

func (m *message) rate() string {
	rate, _ := m.headers["qps-rate"].(string)
	return rate
}

func checkDelays(t *take) (verdicts []verdict) {
	for _, l := range t.judged() {
		if l.delay() == 0 {
			continue
		}
		if verdicts == nil {
			verdicts = []verdict{{claim: "none arrived before its delay was over"}}
		}
		if waited := l.arrivals[0].at - l.sent; waited < l.delay() {
			verdicts[0].instead = fmt.Sprintf("%s arrived after %s", l.label, seconds(waited))
		}
	}
	return verdicts
}

func checkPaces(t *take) []verdict {
	var limits []string
	var instead string
	for _, key := range t.keys() {
		letters := slices.DeleteFunc(slices.Clone(t.judged()), func(l *letter) bool { return l.key != key })
		first := letters[0]
		limits = append(limits, key+" "+first.rate())
		interval, _ := header.ParseRate(first.rate())
		slices.SortFunc(letters, func(a, b *letter) int { return cmp.Compare(t.released(a), t.released(b)) })
		for i, l := range letters {
			if soonest := first.sent + first.delay() + time.Duration(float64(i)*interval) - timerSlack; t.released(l) < soonest {
				instead = cmp.Or(instead, fmt.Sprintf("%s arrived at %s, and was not due before %s", l.label, seconds(t.released(l)), seconds(soonest)))
			}
		}
	}
	if limits == nil {
		return nil
	}
	return []verdict{{"no key ran ahead of its limit (" + strings.Join(limits, ", ") + ")", instead}}
}

// released is when a letter first came out of the sidecar.
func (t *take) released(l *letter) time.Duration {
	for _, a := range l.arrivals {
		if slices.ContainsFunc(t.branches, func(b branch) bool { return b.throttled && b.queue == a.queue }) {
			return a.at
		}
	}
	return l.arrivals[0].at
}
