package condition

import (
	"cmp"
	"math"

	"github.com/expr-lang/expr/ast"
)

// exact are the operations that float64 does as expr would, short of exactUpTo.
var exact = map[string]func(x, y float64) float64{
	"+": func(x, y float64) float64 { return x + y },
	"-": func(x, y float64) float64 { return x - y },
	"*": func(x, y float64) float64 { return x * y },
	"/": func(x, y float64) float64 { return x / y },
}

// binary compiles the operators that give a value, and not true or false.
func (c *compilation) binary(n *ast.BinaryNode) *operand {
	left, right := c.operand(n.Left), c.operand(n.Right)
	if n.Operator == "??" {
		return c.computed(func(s *Scope) value {
			if v := left.in(s); !v.blank() {
				return *v
			}
			return *right.in(s)
		})
	}
	plus := n.Operator == "+"
	if plus && left.constant != nil && right.constant != nil && (left.constant.joins() || right.constant.joins()) {
		return constant(join(left.constant, right.constant))
	}
	// The operands are evaluated once, below, and expr's machine is handed the results.
	first, second := c.standIn(left), c.standIn(right)
	d := delegation{compilation: c, needed: 2}
	general := d.run(n, &ast.BinaryNode{Operator: n.Operator, Left: d.input(first, (*value).plainNumber), Right: d.input(second, (*value).plainNumber)})
	if general.constant != nil {
		return general
	}
	operate := exact[n.Operator]
	return c.computed(func(s *Scope) value {
		a, b := left.in(s), right.in(s)
		if a.kind == missing || b.kind == missing {
			return value{}
		}
		if plus && (a.joins() || b.joins()) {
			return join(a, b)
		}
		x, okX := a.asNumber()
		if y, okY := b.asNumber(); okX && okY && operate != nil {
			if result := operate(x, y); max(math.Abs(x), math.Abs(y), math.Abs(result)) < exactUpTo {
				return numberValue(cmp.Or(result, 0)) // never -0, which would be another key
			}
		}
		first.bind(s, *a)
		second.bind(s, *b)
		return general.compute(s)
	})
}

// standIn is a variable that can be bound to an operand's value.
func (c *compilation) standIn(o *operand) *operand {
	variable := c.computed(nil)
	variable.constant = o.constant
	return variable
}

// joins is true if + should join the value as text, and not add it.
func (v *value) joins() bool {
	if v.kind != text || v.stated {
		return v.kind == text
	}
	_, isNumber := v.asNumber()
	return !isNumber
}

func join(a, b *value) value {
	x, okX := a.asText()
	if y, okY := b.asText(); okX && okY {
		return textValue(x + y)
	}
	return value{}
}
