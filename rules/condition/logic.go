package condition

import (
	"reflect"
	"regexp"
	"strings"

	"github.com/expr-lang/expr/ast"
)

func never(*Scope) bool { return false }

// test compiles a node whose result is wanted as true or false.
func (c *compilation) test(node ast.Node) Test {
	if test := c.logic(node); test != nil {
		return test
	}
	if k := node.Type().Kind(); k != reflect.Bool && k != reflect.Interface {
		c.fail(node, "this is not a condition: compare it with something")
	}
	o := c.operand(node)
	return func(s *Scope) bool { return o.in(s).holds() }
}

// logic compiles comparisons and their combinations. It is nil for other nodes.
func (c *compilation) logic(node ast.Node) Test {
	switch n := node.(type) {
	case *ast.UnaryNode:
		if n.Operator != "not" && n.Operator != "!" {
			return nil
		}
		// expr parses "a not in b" as "not (a in b)", with both operators in one place.
		if inner, ok := n.Node.(*ast.BinaryNode); ok && inner.Location() == n.Location() {
			return c.comparison(inner, false)
		}
		test := c.test(n.Node)
		return func(s *Scope) bool { return !test(s) }
	case *ast.BinaryNode:
		switch n.Operator {
		case "and", "&&":
			return until(false, c.terms(n, "and", "&&"))
		case "or", "||":
			return until(true, c.terms(n, "or", "||"))
		}
		return c.comparison(n, true)
	case *ast.CallNode:
		if isName(n.Callee, "atLeast") {
			return c.atLeast(n)
		}
		if isName(n.Callee, "topic") {
			pattern := newTopic(c.literal(n.Arguments[1], "a topic pattern"))
			return textTest(c.operand(n.Arguments[0]), pattern.matches, true)
		}
	}
	return nil
}

// terms flattens a chain of one operator, which has two spellings.
func (c *compilation) terms(node ast.Node, word, symbol string) []Test {
	if n, ok := node.(*ast.BinaryNode); ok && (n.Operator == word || n.Operator == symbol) {
		return append(c.terms(n.Left, word, symbol), c.terms(n.Right, word, symbol)...)
	}
	return []Test{c.test(node)}
}

// until runs terms until one gives the deciding answer: false for and, true for or.
func until(deciding bool, terms []Test) Test {
	return func(s *Scope) bool {
		for _, term := range terms {
			if term(s) == deciding {
				return deciding
			}
		}
		return !deciding
	}
}

func (c *compilation) atLeast(n *ast.CallNode) Test {
	nodes := n.Arguments[1:]
	if len(nodes) == 1 {
		if array, ok := nodes[0].(*ast.ArrayNode); ok {
			nodes = array.Nodes
		}
	}
	count, ok := n.Arguments[0].(*ast.IntegerNode)
	if !ok || count.Value < 1 || count.Value > len(nodes) {
		c.fail(n, "atLeast takes a number from 1 to the number of conditions that follow it, here %d", len(nodes))
		return never
	}
	terms := make([]Test, len(nodes))
	for i, node := range nodes {
		terms[i] = c.test(node)
	}
	return func(s *Scope) bool {
		needed := count.Value
		for i := 0; needed > 0 && needed <= len(terms)-i; i++ {
			if terms[i](s) {
				needed--
			}
		}
		return needed == 0
	}
}

var accepted = map[string]order{
	"==": same, "!=": less | more | differs, "<": less, "<=": less | same, ">": more, ">=": more | same,
}

var textOperators = map[string]func(s, part string) bool{
	"contains": strings.Contains, "startsWith": strings.HasPrefix, "endsWith": strings.HasSuffix,
}

// comparison is true where the operator gives want. What cannot be compared
// gives neither answer, so "not in" is as false for it as "in" is.
func (c *compilation) comparison(n *ast.BinaryNode, want bool) Test {
	if accepted[n.Operator] != 0 {
		return c.relation(n, n.Operator, c.operand(n.Left), c.operand(n.Right))
	}
	if holds := textOperators[n.Operator]; holds != nil {
		whole, part := c.operand(n.Left), c.operand(n.Right)
		return func(s *Scope) bool {
			x, okX := whole.in(s).asText()
			y, okY := part.in(s).asText()
			return okX && okY && holds(x, y) == want
		}
	}
	switch n.Operator {
	case "in":
		return c.membership(n, want)
	case "matches":
		pattern, err := regexp.Compile(c.literal(n.Right, "a regular expression"))
		if err != nil {
			c.fail(n.Right, "%v", err)
			return never
		}
		return textTest(c.operand(n.Left), pattern.MatchString, want)
	}
	return nil
}

func textTest(o *operand, holds func(string) bool, want bool) Test {
	return func(s *Scope) bool {
		x, ok := o.in(s).asText()
		return ok && holds(x) == want
	}
}

// checkLiteral refuses a comparison that could never hold, such as a weekday with 6.
func (c *compilation) checkLiteral(at ast.Node, o *operand, literal *value) {
	if o.checkLiteral != nil && literal != nil {
		if why := o.checkLiteral(literal); why != "" {
			c.fail(at, "%s", why)
		}
	}
}

func (c *compilation) relation(at ast.Node, operator string, left, right *operand) Test {
	c.checkLiteral(at, left, right.constant)
	c.checkLiteral(at, right, left.constant)
	accept, sorting := accepted[operator], operator != "==" && operator != "!="
	if !sorting && left.constant != nil {
		left, right = right, left
	}
	general := func(s *Scope) bool { return compare(left.in(s), right.in(s), sorting)&accept != 0 }

	// The last two cases only make the commonest comparisons quicker.
	switch literal := right.constant; {
	case literal == nil:
	case literal.blank() && !sorting:
		return func(s *Scope) bool { return left.in(s).blank() == (accept == same) }
	case literal.kind == text && !sorting:
		return func(s *Scope) bool {
			if v := left.in(s); v.kind == text {
				return (v.text == literal.text) == (accept == same)
			}
			return general(s)
		}
	case literal.kind == number:
		return func(s *Scope) bool {
			v := left.in(s)
			switch {
			case v.hasNumber && v.number < literal.number:
				return accept&less != 0
			case v.hasNumber && v.number > literal.number:
				return accept&more != 0
			}
			return general(s)
		}
	}
	return general
}

func (c *compilation) membership(n *ast.BinaryNode, want bool) Test {
	item := c.operand(n.Left)
	if isName(n.Right, "headers") || isName(n.Right, "header_names") {
		header := c.header(item)
		return func(s *Scope) bool { return (header.in(s).kind != missing) == want }
	}
	if span, ok := n.Right.(*ast.BinaryNode); ok && span.Operator == ".." {
		from, to := c.operand(span.Left), c.operand(span.Right)
		if from.constant != nil && to.constant != nil && compare(from.constant, to.constant, true) == more {
			c.fail(span, "the range is empty: put its lower end first")
		}
		if want {
			return until(false, []Test{c.relation(n, ">=", item, from), c.relation(n, "<=", item, to)})
		}
		return until(true, []Test{c.relation(n, "<", item, from), c.relation(n, ">", item, to)})
	}
	container := c.operand(n.Right)
	if container.constant != nil {
		texts := map[string]bool{}
		for i, literal := range container.constant.items {
			c.checkLiteral(n, item, &container.constant.items[i])
			if literal.kind == text && !literal.blank() {
				texts[literal.text] = true
			}
		}
		if len(texts) > 0 && len(texts) == len(container.constant.items) {
			return textTest(item, func(s string) bool { return texts[s] }, want)
		}
	}
	return func(s *Scope) bool {
		found, ok := contains(container.in(s), item.in(s))
		return ok && found == want
	}
}

// contains is not ok if the item can be compared with nothing in the container.
func contains(container, item *value) (found, ok bool) {
	if container.kind == table {
		return element(container, item).kind != missing, item.hasText
	}
	ok = container.kind == list && len(container.items) == 0 && item.kind != missing
	for i := range container.items {
		other := &container.items[i]
		o := compare(item, other, false)
		if o == same || item.blank() && other.blank() && other.stated {
			return true, true
		}
		ok = ok || o != 0
	}
	return false, ok
}
