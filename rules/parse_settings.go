package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules/condition"
)

const limitPrefix = "qps-limit-"

// settingHeaders maps an action's fields to the headers that they override.
var settingHeaders = map[string]string{
	"key":           "qps-key",
	"lock":          "qps-delay-lock-key",
	"cost":          "qps-cost",
	"rate":          "qps-rate",
	"delay":         "qps-delay",
	"burst":         "qps-burst",
	"max_priority":  "qps-max-priority",
	"max_ready":     "qps-max-ready",
	"order":         "qps-order",
	"batch_size":    "qps-batch-size",
	"batch_timeout": "qps-batch-timeout",
	"batch_combine": "qps-batch-combine",
	"x_delay":       "x-delay",
}

var (
	settingFields = slices.Sorted(maps.Keys(settingHeaders))
	// expressionFields are the settings that are expressions; the rest are plain values.
	expressionFields = []string{"key", "lock", "cost"}
)

// computedSetting is a header whose value is prefix, then an expression's result.
type computedSetting struct {
	header, prefix string
	compute        condition.Text
	whenMissing    string
}

func (p *parser) settings(act *action, fields map[string]*yaml.Node) {
	act.fixed = map[string]string{}
	for _, field := range settingFields {
		switch node, header := fields[field], settingHeaders[field]; {
		case node == nil:
		case slices.Contains(expressionFields, field):
			p.expressionSetting(act, node, field, header, "")
		default:
			p.fixedSetting(act, node, header, p.text(node, field))
		}
	}
	limits := p.mapping(fields["limits"], "limits")
	if len(limits) > header.MaxSharedLimits {
		p.fail(fields["limits"], "there are %d limits; a message may have %d", len(limits), header.MaxSharedLimits)
	}
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		header := limitPrefix + strings.ToLower(strings.TrimSpace(name))
		if seen[header] {
			p.fail(limits[name], "limit %q is there twice: letter case does not tell limits apart", name)
		}
		seen[header] = true
		p.sharedLimit(act, limits[name], header)
	}
}

// sharedLimit reads a limit written as its header is, or as a table, whose cost is an expression.
func (p *parser) sharedLimit(act *action, node *yaml.Node, header string) {
	if node.Kind != yaml.MappingNode {
		p.fixedSetting(act, node, header, p.text(node, "a limit"))
		return
	}
	fields := p.fields(node, "a limit", "rate", "burst", "cost")
	if fields["rate"] == nil {
		p.fail(node, "a limit needs a rate")
		return
	}
	text := p.text(fields["rate"], "rate")
	if fields["burst"] != nil {
		text += " burst=" + p.text(fields["burst"], "burst")
	}
	if fields["cost"] == nil {
		p.fixedSetting(act, node, header, text)
		return
	}
	// The 0 stands in for the expression's result, so that the rest is checked now.
	p.fixedSetting(act, node, header, text+" cost=0")
	p.expressionSetting(act, fields["cost"], "cost", header, text+" cost=")
}

// fixedSetting checks a value as it will be checked on a message.
func (p *parser) fixedSetting(act *action, node *yaml.Node, name, text string) {
	act.fixed[name] = text
	trial := maps.Clone(act.fixed)
	trial["qps-key"] = cmp.Or(trial["qps-key"], "any")
	if _, err := header.Read(nil, trial, 0, ""); err != nil {
		p.fail(node, "%v", err)
	}
}

func (p *parser) expressionSetting(act *action, node *yaml.Node, field, header, prefix string) {
	source := p.text(node, field)
	compile := p.compiler.Text
	if field == "cost" {
		compile = p.compiler.Number
	}
	compute, fixed, err := compile(source)
	switch {
	case err != nil:
		p.failExpression(node, field, err)
	case fixed != "":
		p.fixedSetting(act, node, header, prefix+fixed)
	default:
		whenMissing := fmt.Sprintf("%s %.100s has no usable value for this message", field, strings.Join(strings.Fields(source), " "))
		act.computed = append(act.computed, computedSetting{header, prefix, compute, whenMissing})
	}
}
