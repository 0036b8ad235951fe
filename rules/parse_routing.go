package rules

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// ownDestination stands for the destination that the publisher gave.
const ownDestination = "$own"

// routing reads to, add and remove. It is nil if an action has none of them.
func (p *parser) routing(fields map[string]*yaml.Node) *routing {
	if fields["to"] == nil && fields["add"] == nil && fields["remove"] == nil {
		return nil
	}
	r := &routing{clear: fields["to"] != nil}
	for _, node := range p.oneOrMore(fields["remove"], "remove") {
		switch t := p.target(node); {
		case t.own:
			r.removeOwn = true
		case t.header != "":
			p.fail(node, "a header can only add destinations")
		default:
			r.remove = append(r.remove, t)
		}
	}
	named := map[header.Route]bool{}
	for _, node := range append(p.oneOrMore(fields["to"], "to"), p.oneOrMore(fields["add"], "add")...) {
		t := p.target(node)
		name := t.name.text
		switch route := t.route(name, ""); {
		case t.name.regexp != nil && reserved.MatchString(name):
			p.fail(node, "%q never matches: patterns leave out the names of the broker and of rabbit-qps", name)
		case t.name.regexp != nil:
			p.set.needsDirectory = true
		case !t.exact():
		case r.removes(route):
			p.fail(node, "%q is added and also removed; to replace every destination, use to", name)
		case isOurs(route):
			p.fail(node, "%q is one of rabbit-qps's own, and cannot be a destination; to make a dead letter, use reject", name)
		default:
			if named[route] = true; len(named) > MaxRoutes {
				p.fail(node, "there are too many destinations; a message may have %d", MaxRoutes)
			}
		}
		r.add = append(r.add, t)
	}
	return r
}

func (p *parser) target(node *yaml.Node) *target {
	if node.Kind != yaml.MappingNode {
		if node.Value == ownDestination {
			return &target{own: true}
		}
		return &target{name: p.pattern(node, "a destination")}
	}
	fields := p.fields(node, "a destination", "queue", "exchange", "queues_from", "exchanges_from", "routing_key", "allow", "deny")
	t := &target{exchange: fields["exchange"] != nil || fields["exchanges_from"] != nil}
	kinds := 0
	for _, field := range []string{"queue", "exchange", "queues_from", "exchanges_from"} {
		switch {
		case fields[field] == nil:
			continue
		case strings.HasSuffix(field, "_from"):
			t.header = p.text(fields[field], field)
		default:
			t.name = p.pattern(fields[field], field)
		}
		kinds++
	}
	t.allow, t.deny = p.patterns(fields["allow"], "allow"), p.patterns(fields["deny"], "deny")
	key := fields["routing_key"]
	switch {
	case kinds != 1:
		p.fail(node, "a destination needs exactly one of queue, exchange, queues_from and exchanges_from")
	case t.header != "" && len(t.allow) == 0:
		p.fail(node, "say under allow which names a publisher may give")
	case t.header == "" && (fields["allow"] != nil || fields["deny"] != nil):
		p.fail(node, "allow and deny go with queues_from or exchanges_from")
	case key == nil:
	case !t.exchange:
		p.fail(key, "routing_key goes with an exchange, not a queue")
	case key.Kind != yaml.ScalarNode || isNull(key) || len(key.Value) > maxNameBytes:
		p.fail(key, "routing_key must be text of up to %d bytes", maxNameBytes)
	default:
		t.routingKey = &key.Value
	}
	return t
}

func (p *parser) patterns(node *yaml.Node, field string) (patterns []pattern) {
	for _, item := range p.oneOrMore(node, field) {
		patterns = append(patterns, p.pattern(item, field))
	}
	return patterns
}

// pattern reads a name, a name with * for any text, or a /regular expression/.
// Either kind of pattern must match a whole name.
func (p *parser) pattern(node *yaml.Node, field string) pattern {
	text := p.text(node, field)
	var expression string
	switch {
	case len(text) > 2 && strings.HasPrefix(text, "/") && strings.HasSuffix(text, "/"):
		expression = text[1 : len(text)-1]
	case node.Style == 0 && strings.Contains(text, ","):
		p.fail(node, "%s is %q: write a list as [a, b], or put one name in quotes", field, text)
	case strings.Contains(text, "*"):
		expression = strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, `.*`)
	default:
		if len(text) > maxNameBytes {
			p.fail(node, "%s has %d bytes; a name has at most %d", field, len(text), maxNameBytes)
		}
		return pattern{text: text}
	}
	compiled, err := regexp.Compile(expression)
	if err == nil {
		compiled, err = regexp.Compile(`^(?s:` + expression + `)$`)
	}
	if err != nil {
		p.fail(node, "%s: %v", field, err)
	}
	return pattern{text: text, regexp: compiled}
}
