package rules

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// facts are what holds for every message at one point in the rules, whichever
// way the conditions went. They find the dead ends: actions after which no
// message can be delivered, though the file does not reject it.
type facts struct {
	reached  bool
	maxReady bool
	// What is certain of the destinations.
	unchanged, none, noQueue, exchangeFirst bool
	// limits are the shared limits' headers. Copies share the slice, so it is never changed.
	limits []string
}

// or is what holds where two ways through the rules meet.
func (f facts) or(g facts) facts {
	switch {
	case !f.reached:
		return g
	case !g.reached:
		return f
	}
	if !slices.Equal(f.limits, g.limits) {
		f.limits = slices.DeleteFunc(slices.Clone(f.limits), func(name string) bool { return !slices.Contains(g.limits, name) })
	}
	f.maxReady, f.unchanged, f.none = f.maxReady && g.maxReady, f.unchanged && g.unchanged, f.none && g.none
	f.noQueue, f.exchangeFirst = f.noQueue && g.noQueue, f.exchangeFirst && g.exchangeFirst
	return f
}

func (f facts) after(act *action) facts {
	f.reached = f.reached && act.reject == ""
	f.maxReady = f.maxReady || act.fixed[settingHeaders["max_ready"]] != ""
	for name := range act.fixed {
		if strings.HasPrefix(name, limitPrefix) && len(f.limits) <= header.MaxSharedLimits && !slices.Contains(f.limits, name) {
			f.limits = append(slices.Clip(f.limits), name)
		}
	}
	r := act.routing
	if r == nil {
		return f
	}
	if r.clear || r.removeOwn && f.unchanged {
		f.none, f.noQueue = true, true
	}
	f.unchanged, f.exchangeFirst = false, f.exchangeFirst && !r.clear && !r.removeOwn && len(r.remove) == 0
	for _, t := range r.add {
		f.exchangeFirst = f.exchangeFirst || f.noQueue && t.exchange && t.exact()
		f.none, f.noQueue = false, f.noQueue && t.exchange
	}
	return f
}

// fault says why every message would die, and which fields of an action can share the blame.
func (f facts) fault() (why string, fields []string) {
	switch {
	case !f.reached:
	case f.none:
		return "no destination is left; add one, or use reject", []string{"to", "remove"}
	case f.maxReady && (f.noQueue || f.exchangeFirst):
		return "max_ready counts the first destination, which is an exchange; put a queue first, or leave max_ready out", []string{"max_ready", "to", "remove"}
	case len(f.limits) > header.MaxSharedLimits:
		return fmt.Sprintf("the rules set more than %d limits in all", header.MaxSharedLimits), []string{"limits"}
	}
	return "", nil
}

// factsFrom gives the facts before each rule, and last at the end, for messages that come to rule first.
func (s *Set) factsFrom(first int, known facts) []facts {
	before := make([]facts, len(s.rules)+1)
	before[first] = known
	for i := first; i < len(s.rules); i++ {
		for _, act := range s.rules[i].branches() {
			if act == nil {
				before[i+1] = before[i+1].or(before[i])
			} else {
				before[act.next] = before[act.next].or(before[i].after(act))
			}
		}
	}
	return before
}

// branches are the actions that a rule may take, where nil does nothing.
func (r *rule) branches() []*action {
	if r.test == nil {
		return []*action{r.then}
	}
	return []*action{r.then, r.otherwise}
}

// refuseDeadEnds goes backwards, to blame the action that completes a fault.
func (p *parser) refuseDeadEnds() {
	before := p.set.factsFrom(0, facts{reached: true, unchanged: true})
	for i, r := range slices.Backward(p.set.rules) {
		for _, act := range r.branches() {
			written := p.written[act]
			if p.fault != nil || firstOf(written, "max_ready", "to", "remove", "limits") == nil {
				continue
			}
			why, fields := p.set.factsFrom(act.next, before[i].after(act))[len(p.set.rules)].fault()
			if node := firstOf(written, fields...); node != nil {
				p.enter(r.name)
				p.fail(node, "every message that takes this action would be a dead letter: %s", why)
			}
		}
	}
}

func firstOf(fields map[string]*yaml.Node, names ...string) *yaml.Node {
	for _, name := range names {
		if fields[name] != nil {
			return fields[name]
		}
	}
	return nil
}
