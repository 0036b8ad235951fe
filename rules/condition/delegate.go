package condition

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"
)

// These functions of expr's are given their arguments as text, or as numbers.
var (
	takesText   = strings.Fields("string trim trimPrefix trimSuffix split splitAfter replace repeat join indexOf lastIndexOf hasPrefix hasSuffix fromJSON toBase64 fromBase64 duration date")
	takesNumber = strings.Fields("abs log2 ceil floor round int float max min mean median sum bitnot bitand bitor bitxor bitnand bitshl bitshr bitushr")
	// These ask a yes or no of each item.
	takesTest = strings.Fields("all none any one filter find findIndex findLast findLastIndex count")
)

// delegation is one operation that expr's machine runs. Its inputs are
// operands of ours, so that comparisons inside them keep their meaning.
type delegation struct {
	*compilation
	inputs []func(*Scope) any
	varies bool
	// needed is how many of the first inputs must be there for the operation to have a result.
	needed int
}

// feed adds an input, and gives the node that stands for it.
func (d *delegation) feed(read func(*Scope) any) ast.Node {
	d.inputs = append(d.inputs, read)
	return &ast.MemberNode{Node: &ast.IdentifierNode{Value: "$env"}, Property: &ast.IntegerNode{Value: len(d.inputs) - 1}}
}

func (d *delegation) input(o *operand, as func(*value) any) ast.Node {
	d.varies = d.varies || o.constant == nil
	return d.feed(func(s *Scope) any { return as(o.in(s)) })
}

func (d *delegation) argument(node ast.Node, as func(*value) any) ast.Node {
	if node == nil {
		return nil
	}
	predicate, ok := node.(*ast.PredicateNode)
	if !ok {
		return d.input(d.operand(node), as)
	}
	d.varies = true
	item, body := d.binding("#", predicate.Node)
	callee := d.feed(func(s *Scope) any {
		return func(raw any) any {
			item.bind(s, valueOf(raw))
			return as(body.in(s))
		}
	})
	return &ast.PredicateNode{Node: &ast.CallNode{Callee: callee, Arguments: []ast.Node{&ast.PointerNode{}}}}
}

func (d *delegation) arguments(nodes []ast.Node) []ast.Node {
	fed := make([]ast.Node, len(nodes))
	for i, node := range nodes {
		fed[i] = d.argument(node, (*value).plain)
	}
	return fed
}

// delegate compiles a node that has no meaning of our own.
func (c *compilation) delegate(node ast.Node) *operand {
	d := delegation{compilation: c, needed: 1}
	switch n := node.(type) {
	case *ast.BuiltinNode:
		return d.builtin(n)
	case *ast.UnaryNode:
		return d.run(n, &ast.UnaryNode{Operator: n.Operator, Node: d.argument(n.Node, (*value).plainNumber)})
	case *ast.SliceNode:
		whole := d.argument(n.Node, (*value).plainText)
		return d.run(n, &ast.SliceNode{Node: whole, From: d.argument(n.From, (*value).plainNumber), To: d.argument(n.To, (*value).plainNumber)})
	case *ast.ArrayNode:
		d.needed = 0
		return d.run(n, &ast.ArrayNode{Nodes: d.arguments(n.Nodes)})
	case *ast.MapNode:
		d.needed = 0
		var pairs []ast.Node
		for _, node := range n.Pairs {
			if pair, ok := node.(*ast.PairNode); ok {
				pairs = append(pairs, &ast.PairNode{Key: d.argument(pair.Key, (*value).plainText), Value: d.argument(pair.Value, (*value).plain)})
			}
		}
		return d.run(n, &ast.MapNode{Pairs: pairs})
	case *ast.CallNode:
		if method, ok := n.Callee.(*ast.MemberNode); ok {
			callee := &ast.MemberNode{Node: d.argument(method.Node, (*value).plain), Property: method.Property, Method: true}
			return d.run(n, &ast.CallNode{Callee: callee, Arguments: d.arguments(n.Arguments)})
		}
	}
	return c.fail(node, "this is not available in rules")
}

func (d *delegation) builtin(n *ast.BuiltinNode) *operand {
	if quick[n.Name] != nil {
		return d.quickCall(n)
	}
	arguments := make([]ast.Node, len(n.Arguments))
	for i, argument := range n.Arguments {
		as := (*value).plain
		switch {
		case slices.Contains(takesNumber, n.Name):
			as = (*value).plainNumber
		case slices.Contains(takesText, n.Name) && i == 0:
			as = (*value).plainText
		case slices.Contains(takesTest, n.Name) && i == 1:
			as = func(v *value) any { return v.holds() }
		}
		arguments[i] = d.argument(argument, as)
	}
	return d.run(n, &ast.BuiltinNode{Name: n.Name, Arguments: arguments})
}

// quick are the functions that conditions use most, which are spared the machine.
var quick = map[string]func(*value) value{
	"lower": func(v *value) value { return mapText(v, strings.ToLower) },
	"upper": func(v *value) value { return mapText(v, strings.ToUpper) },
	"len":   length,
}

func mapText(v *value, change func(string) string) value {
	if original, ok := v.asText(); ok {
		return textValue(change(original))
	}
	return value{}
}

func length(v *value) value {
	if s, ok := v.asText(); ok {
		return numberValue(float64(utf8.RuneCountInString(s)))
	}
	if v.kind == list {
		return numberValue(float64(len(v.items)))
	}
	if fields, ok := v.plain().(map[string]any); ok {
		return numberValue(float64(len(fields)))
	}
	return value{}
}

func (c *compilation) quickCall(n *ast.BuiltinNode) *operand {
	function, o := quick[n.Name], c.operand(n.Arguments[0])
	compute := func(s *Scope) value { return function(o.in(s)) }
	switch {
	case o.constant != nil:
		return constant(compute(nil))
	case o.keep:
		return c.shared(n.String(), compute)
	}
	return c.computed(compute)
}

// run compiles the operation. One that fails for a message has a missing
// result; one that would fail for every message is a fault in the file.
func (d *delegation) run(original, operation ast.Node) *operand {
	program, err := compiler.Compile(&parser.Tree{Node: operation}, nil)
	if err != nil {
		return d.fail(original, "this is not available in rules")
	}
	inputs, needed := d.inputs, min(d.needed, len(d.inputs))
	stated := original.Type().Kind() == reflect.String
	evaluate := func(s *Scope, machine *vm.VM) (value, error) {
		env := make([]any, len(inputs))
		for i, read := range inputs {
			if env[i] = read(s); env[i] == nil && i < needed {
				return value{}, errNoInput
			}
		}
		result, err := machine.Run(program, env)
		v := valueOf(result)
		v.stated = stated
		return v, err
	}
	if !d.varies {
		v, err := evaluate(nil, new(vm.VM))
		if fault, ok := errors.AsType[*file.Error](err); ok {
			return d.fail(original, "%s", fault.Message)
		} else if err != nil {
			return d.fail(original, "%v", err)
		}
		return constant(v)
	}
	o := d.computed(nil)
	o.compute = func(s *Scope) value {
		at := &s.slots[o.slot]
		if at.machine == nil {
			at.machine = new(vm.VM)
		}
		v, _ := evaluate(s, at.machine)
		return v
	}
	return o
}

var errNoInput = errors.New("this has no value to work on")
