package rules

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules/condition"
)

// Limits on a rule file.
const (
	MaxFileBytes = 1 << 20
	maxRules     = 1000
	maxRuleName  = 100
	// maxReason keeps a reason small enough to travel in a header.
	maxReason = 500
)

// parser builds a Set. It keeps the first fault and goes on.
type parser struct {
	document
	set      *Set
	compiler *condition.Compiler
	// index gives each rule's place by its name.
	index map[string]int
	// written gives each action's fields as they stand in the file.
	written map[*action]map[string]*yaml.Node
}

// Parse compiles a rule file. An error begins with the file's name and the line.
func Parse(name string, content []byte) (*Set, error) {
	p := parser{document: document{name: name}, set: &Set{}, index: map[string]int{}, written: map[*action]map[string]*yaml.Node{}}
	fields := p.fields(p.read(content), "the file", "timezone", "filters", "rules")
	p.compiler = condition.NewCompiler(p.zone(fields["timezone"]))
	p.set.filters = p.filters(fields["filters"])
	p.rules(fields["rules"])
	if p.fault != nil {
		return nil, p.fault
	}
	compiler := p.compiler
	p.set.scopes.New = func() any { return compiler.NewScope() }
	return p.set, nil
}

func (p *parser) zone(node *yaml.Node) *time.Location {
	if node == nil {
		return time.UTC
	}
	zone, err := condition.LoadZone(p.text(node, "timezone"))
	if err != nil {
		p.fail(node, "timezone: %v", err)
	}
	return zone
}

func (p *parser) rules(list *yaml.Node) {
	if list == nil || isNull(list) {
		return
	}
	if list.Kind != yaml.SequenceNode {
		p.fail(list, `rules must be a list: begin each rule with "- name:"`)
		return
	}
	if len(list.Content) > maxRules {
		p.fail(list, "there are %d rules; a file may have %d", len(list.Content), maxRules)
		return
	}
	// Names come first, because goto looks ahead.
	nodes := list.Content
	fields := make([]map[string]*yaml.Node, len(nodes))
	for i, node := range nodes {
		fields[i] = p.fields(node, "a rule", "name", "if", "then", "else")
		p.set.rules = append(p.set.rules, rule{name: p.ruleName(node, fields[i]["name"], i), matches: new(atomic.Uint64)})
	}
	for i := 0; i < len(nodes) && p.fault == nil; i++ {
		p.rule(nodes[i], fields[i], i)
	}
	if p.fault == nil {
		p.refuseDeadEnds()
	}
}

// enter has the faults that follow name a rule.
func (p *parser) enter(rule string) { p.within = fmt.Sprintf("rule %q: ", rule) }

func (p *parser) ruleName(rule, node *yaml.Node, i int) string {
	if node == nil {
		p.fail(rule, "a rule needs a name")
		return ""
	}
	name := p.text(node, "name")
	if _, taken := p.index[name]; taken {
		p.fail(node, "two rules are named %q", name)
	}
	if len(name) > maxRuleName {
		p.fail(node, "the name has %d bytes; it may have %d", len(name), maxRuleName)
	}
	p.index[name] = i
	return name
}

func (p *parser) rule(node *yaml.Node, fields map[string]*yaml.Node, i int) {
	r := &p.set.rules[i]
	p.enter(r.name)
	switch {
	case fields["then"] == nil && fields["else"] == nil:
		p.fail(node, "it needs then or else; to count matches and do nothing, write then: {}")
	case fields["if"] != nil:
		var err error
		if r.test, err = p.compiler.Test(p.text(fields["if"], "if")); err != nil {
			p.failExpression(fields["if"], "if", err)
		}
	case fields["else"] != nil:
		p.fail(fields["else"], "else needs an if")
	}
	r.then, r.otherwise = p.action(fields["then"], "then", i), p.action(fields["else"], "else", i)
}

var actionFields = slices.Concat(settingFields, []string{"limits", "to", "add", "remove", "reject", "goto", "stop"})

func (p *parser) action(node *yaml.Node, field string, i int) *action {
	if node == nil {
		return nil
	}
	if isNull(node) {
		p.fail(node, "%s is empty; to do nothing, write %[1]s: {}", field)
	}
	fields := p.fields(node, field, actionFields...)
	act := &action{next: i + 1, routing: p.routing(fields)}
	p.written[act] = fields
	p.settings(act, fields)
	if p.flag(fields["stop"], "stop") {
		act.next = len(p.set.rules)
		if fields["goto"] != nil {
			p.fail(fields["goto"], "goto and stop contradict each other")
		}
	}
	if node := fields["goto"]; node != nil {
		name := p.text(node, "goto")
		next, ok := p.index[name]
		switch act.next = next; {
		case !ok:
			p.fail(node, "goto: no rule is named %q", name)
		case next <= i:
			p.fail(node, "goto: %q is not a later rule", name)
		}
	}
	if node := fields["reject"]; node != nil {
		act.reject = p.reason(node, fields)
	}
	return act
}

func (p *parser) reason(node *yaml.Node, fields map[string]*yaml.Node) string {
	reason := p.text(node, "reject")
	if _, isFlag := header.FlagWord(reason); isFlag || len(reason) > maxReason {
		p.fail(node, "reject takes a reason of up to %d bytes, such as reject: not allowed", maxReason)
	}
	for _, other := range actionFields {
		if fields[other] != nil && other != "reject" && other != "stop" {
			p.fail(fields[other], "%s has no effect beside reject", other)
		}
	}
	return reason
}

func (p *parser) flag(node *yaml.Node, field string) bool {
	if node == nil {
		return false
	}
	text := p.text(node, field)
	set, ok := header.FlagWord(text)
	if !ok {
		p.fail(node, "%s is %q; accepted: true or false", field, text)
	}
	return set
}
