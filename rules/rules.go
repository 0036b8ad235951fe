// Package rules lets an operator set limits, choose destinations and refuse
// messages from a YAML file, whatever publishers ask for.
package rules

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules/condition"
)

// Set is a compiled rule file.
type Set struct {
	filters        filters
	rules          []rule
	needsDirectory bool
	scopes         sync.Pool
}

type rule struct {
	name string
	// test is nil for a rule that always matches.
	test            condition.Test
	then, otherwise *action
	matches         *atomic.Uint64
}

// action is what stands under then or else.
type action struct {
	// fixed is shared with callers, and so is never changed after loading.
	fixed    map[string]string
	computed []computedSetting
	routing  *routing
	reject   string
	// next is the index of the rule to go on with.
	next int
}

// Outcome is what the rules decided for a message.
type Outcome struct {
	// Reject, if not empty, is why the message goes to the dead-letter queue.
	Reject string
	// Set maps lower-case header names to values that override the message's
	// own. It is nil if there are none. Callers must not change it.
	Set map[string]string
	// Routes is nil if the message keeps its own destination and gains none.
	// Otherwise it is every destination, without repeats: MaxRoutes at most.
	Routes []header.Route
}

// Step is one rule's part in an outcome.
type Step struct {
	Rule string
	// Reached is false if an earlier rule or a filter skipped this one.
	Reached, Matched bool
}

// Len is the number of rules.
func (s *Set) Len() int { return len(s.rules) }

// NeedsDirectory is true if a rule adds destinations by a pattern.
func (s *Set) NeedsDirectory() bool { return s.needsDirectory }

// Apply decides what happens to a message, and counts the rules that match.
// It does no I/O, does not change d, and is safe for concurrent use.
func (s *Set) Apply(d *amqp.Delivery, now time.Time, dir *Directory) Outcome {
	return s.run(d, now, dir, func(i int, matched bool) {
		if matched {
			s.rules[i].matches.Add(1)
		}
	})
}

// Explain is Apply with a step for every rule, and counts nothing.
func (s *Set) Explain(d *amqp.Delivery, now time.Time, dir *Directory) (Outcome, []Step) {
	steps := make([]Step, len(s.rules))
	for i := range steps {
		steps[i].Rule = s.rules[i].name
	}
	return s.run(d, now, dir, func(i int, matched bool) { steps[i].Reached, steps[i].Matched = true, matched }), steps
}

func (s *Set) run(d *amqp.Delivery, now time.Time, dir *Directory, reached func(rule int, matched bool)) Outcome {
	if why := s.filters.refusal(d); why != "" {
		return Outcome{Reject: why}
	}
	scope, _ := s.scopes.Get().(*condition.Scope)
	defer s.scopes.Put(scope)
	scope.Reset(d, now)

	var set settings
	routes := itinerary{delivery: d, directory: dir}
	for i := 0; i < len(s.rules); {
		r := &s.rules[i]
		matched := r.test == nil || r.test(scope)
		reached(i, matched)
		act := r.otherwise
		if matched {
			act = r.then
		}
		if act == nil {
			i++
			continue
		}
		why := act.reject
		if why == "" {
			why = set.apply(act, scope)
		}
		if why == "" && act.routing != nil {
			why = routes.apply(act.routing)
		}
		if why != "" {
			return Outcome{Reject: fmt.Sprintf("rule %q: %s", r.name, why), Set: set.values}
		}
		i = act.next
	}
	final, why := routes.result()
	return Outcome{Reject: why, Set: set.values, Routes: final}
}

// settings gathers what the rules set. It copies an action's map only when a
// second action or an expression adds to it.
type settings struct {
	values map[string]string
	owned  bool
}

func (s *settings) apply(act *action, scope *condition.Scope) (refusal string) {
	if len(act.computed) == 0 && (s.values == nil || len(act.fixed) == 0) {
		if len(act.fixed) > 0 {
			s.values = act.fixed
		}
		return ""
	}
	if !s.owned {
		borrowed := s.values
		s.values, s.owned = make(map[string]string), true
		maps.Copy(s.values, borrowed)
	}
	maps.Copy(s.values, act.fixed)
	for _, setting := range act.computed {
		result, ok := setting.compute(scope)
		if !ok {
			// To fall back on the publisher's own header would let it slip the rule.
			return setting.whenMissing
		}
		s.values[setting.header] = setting.prefix + result
	}
	return ""
}
