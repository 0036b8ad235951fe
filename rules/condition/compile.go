package condition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
)

// Test is a compiled condition.
type Test func(*Scope) bool

// Text is a compiled expression whose result is wanted as text. It is false
// when the result is missing, empty, a list or a table.
type Text func(*Scope) (string, bool)

// Compiler compiles expressions that will share a Scope.
type Compiler struct {
	zone   *time.Location
	config *conf.Config
	slots  int
	// kept are the headers and variables in use, each of which is read once for a message.
	kept map[string]*operand
}

// NewCompiler makes a compiler for which time is in the given zone.
func NewCompiler(zone *time.Location) *Compiler {
	env := map[string]any{"time": map[string]any{}}
	for name, v := range variables {
		env[name] = v.sample
	}
	config := conf.CreateNew()
	expr.Env(env)(config)
	// These are declared for expr's checker, and compiled by call and test.
	for name, signature := range map[string]any{
		"topic":   new(func(any, string) bool),
		"atLeast": new(func(int, ...any) bool),
		"typeOf":  new(func(any) string),
		"timeIn":  new(func(string) map[string]any),
	} {
		expr.Function(name, nil, signature)(config)
	}
	return &Compiler{zone: zone, config: config, kept: map[string]*operand{}}
}

// NewScope makes a scope for all that has been compiled so far.
func (c *Compiler) NewScope() *Scope { return &Scope{slots: make([]slot, c.slots)} }

// Test compiles a condition.
func (c *Compiler) Test(source string) (Test, error) {
	return compile(c, source, (*compilation).test)
}

// Text compiles an expression. If its result is the same for every message,
// that is given too.
func (c *Compiler) Text(source string) (compiled Text, fixed string, err error) {
	return c.text(source, func(v *value) string {
		result, _ := v.asText()
		return result
	})
}

// Number is Text for an expression that has no result unless it is a number.
func (c *Compiler) Number(source string) (compiled Text, fixed string, err error) {
	return c.text(source, func(v *value) string {
		if n, ok := v.asNumber(); ok {
			return strconv.FormatFloat(n, 'f', -1, 64)
		}
		return ""
	})
}

func (c *Compiler) text(source string, show func(*value) string) (compiled Text, fixed string, err error) {
	o, err := compile(c, source, (*compilation).operand)
	if err != nil {
		return nil, "", err
	}
	if o.constant != nil {
		if fixed = show(o.constant); fixed == "" {
			return nil, "", errors.New("it never has a usable value")
		}
	}
	return func(s *Scope) (string, bool) {
		result := show(o.in(s))
		return result, result != ""
	}, fixed, nil
}

// compilation is the work on one expression. It keeps the first fault and goes on.
type compilation struct {
	*Compiler
	// bound are the let variables in scope, and "#" in a predicate.
	bound map[string]*operand
	fault *file.Error
}

func compile[T any](c *Compiler, source string, root func(*compilation, ast.Node) T) (compiled T, err error) {
	work := compilation{Compiler: c, bound: map[string]*operand{}}
	tree, err := parser.ParseWithConfig(source, c.config)
	if err == nil {
		ast.Find(tree.Node, work.refuseHyphen)
		_, err = checker.Check(tree, c.config)
	}
	if err == nil {
		compiled = root(&work, tree.Node)
	}
	if work.fault != nil {
		err = work.fault.Bind(tree.Source)
	}
	if fault, ok := errors.AsType[*file.Error](err); ok {
		err = describe(fault, source)
	}
	return compiled, err
}

// refuseHyphen catches headers.content-type, which expr would take for a subtraction.
func (c *compilation) refuseHyphen(node ast.Node) bool {
	n, ok := node.(*ast.BinaryNode)
	if !ok || n.Operator != "-" {
		return false
	}
	_, afterName := n.Left.(*ast.MemberNode)
	_, beforeNumber := n.Right.(*ast.IntegerNode)
	if afterName && !beforeNumber && n.Left.Location().To == n.Location().From {
		c.fail(n, `write a name with a hyphen as headers["some-name"], and put spaces round a minus`)
	}
	return c.fault != nil
}

// Error is a fault in an expression.
type Error struct {
	// Line counts from 1, within the expression.
	Line  int
	cause string
}

func (e *Error) Error() string { return e.cause }

// describe fits a fault on one line, for logs; expr's own text has three.
func describe(fault *file.Error, source string) *Error {
	runes := []rune(source)
	rest := strings.Join(strings.Fields(string(runes[min(max(fault.From, 0), len(runes)):])), " ")
	cause := fmt.Sprintf("%s (at `%.40s`)", fault.Message, rest)
	if strings.HasPrefix(fault.Message, "unknown name") {
		cause += `; text needs "quotes" within the expression, a header is headers.name or headers["some-name"], and the other names are time, ` +
			strings.Join(slices.Sorted(maps.Keys(variables)), ", ")
	}
	if fault.Message == `unexpected token Operator("=")` {
		cause += "; to compare, write =="
	}
	return &Error{Line: max(fault.Line, 1), cause: cause}
}

func (c *compilation) fail(at ast.Node, format string, args ...any) *operand {
	if c.fault == nil {
		c.fault = &file.Error{Location: at.Location(), Message: fmt.Sprintf(format, args...)}
	}
	return constant(value{})
}

func (c *compilation) computed(compute func(*Scope) value) *operand {
	c.slots++
	return &operand{slot: c.slots - 1, compute: compute}
}

func (c *compilation) shared(name string, read func(*Scope) value) *operand {
	if c.kept[name] == nil {
		c.kept[name] = c.computed(read)
		c.kept[name].keep = true
	}
	return c.kept[name]
}

// binding compiles body with a new variable in scope.
func (c *compilation) binding(name string, body ast.Node) (variable, result *operand) {
	outer := c.bound[name]
	defer func() { c.bound[name] = outer }()
	variable = c.computed(nil)
	c.bound[name] = variable
	return variable, c.operand(body)
}

func (c *compilation) operand(node ast.Node) *operand {
	if test := c.logic(node); test != nil {
		return c.computed(func(s *Scope) value { return value{kind: flag, stated: true, raw: test(s)} })
	}
	switch n := node.(type) {
	case *ast.NilNode:
		return constant(value{})
	case *ast.StringNode:
		return constant(valueOf(n.Value))
	case *ast.BytesNode:
		return constant(valueOf(n.Value))
	case *ast.IntegerNode:
		return constant(valueOf(n.Value))
	case *ast.FloatNode:
		return constant(valueOf(n.Value))
	case *ast.BoolNode:
		return constant(valueOf(n.Value))
	case *ast.IdentifierNode:
		return c.name(n, n.Value)
	case *ast.PointerNode:
		return c.name(n, "#"+n.Name)
	case *ast.ChainNode:
		return c.operand(n.Node)
	case *ast.MemberNode:
		return c.member(n)
	case *ast.CallNode:
		return c.call(n)
	case *ast.BinaryNode:
		return c.binary(n)
	case *ast.ConditionalNode:
		test, yes, no := c.test(n.Cond), c.operand(n.Exp1), c.operand(n.Exp2)
		return c.computed(func(s *Scope) value {
			if test(s) {
				return *yes.in(s)
			}
			return *no.in(s)
		})
	case *ast.VariableDeclaratorNode:
		initial := c.operand(n.Value)
		variable, body := c.binding(n.Name, n.Expr)
		return c.computed(func(s *Scope) value {
			variable.bind(s, *initial.in(s))
			return *body.in(s)
		})
	}
	return c.delegate(node)
}

func (c *compilation) name(at ast.Node, name string) *operand {
	if o := c.bound[name]; o != nil {
		return o
	}
	if v, ok := variables[name]; ok {
		return c.shared(name, v.read)
	}
	if name == "time" {
		return c.fail(at, "time needs a field, such as time.hour; the moment itself is now")
	}
	return c.fail(at, "%s is not available in rules", name)
}

func isName(node ast.Node, name string) bool {
	identifier, ok := node.(*ast.IdentifierNode)
	return ok && identifier.Value == name
}

func (c *compilation) member(n *ast.MemberNode) *operand {
	if isName(n.Node, "time") {
		return c.timeField(c.zone, n.Property)
	}
	if call, ok := n.Node.(*ast.CallNode); ok && isName(call.Callee, "timeIn") {
		zone, err := LoadZone(c.literal(call.Arguments[0], "a time zone"))
		if err != nil {
			return c.fail(call.Arguments[0], "%v", err)
		}
		return c.timeField(zone, n.Property)
	}
	property := c.operand(n.Property)
	if isName(n.Node, "headers") {
		return c.header(property)
	}
	container := c.operand(n.Node)
	return c.computed(func(s *Scope) value { return element(container.in(s), property.in(s)) })
}

// LoadZone finds a time zone by its name.
func LoadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	// Local would make a file mean different things on different hosts.
	if err != nil || name == "" || name == "Local" {
		return nil, fmt.Errorf("%q is not a time zone; use UTC or a name such as Europe/Berlin", name)
	}
	return zone, nil
}

func (c *compilation) header(name *operand) *operand {
	read := func(s *Scope) value {
		spelling, _ := name.in(s).asText()
		return headerValue(Header(s.delivery.Headers, spelling))
	}
	if name.constant == nil {
		return c.computed(read)
	}
	return c.shared("header "+name.constant.text, read)
}

func element(container, at *value) value {
	if name, ok := at.asText(); ok && container.kind == table {
		return headerValue(container.fields()[name])
	}
	i, ok := at.asWhole()
	if i < 0 {
		i += int64(len(container.items))
	}
	if !ok || i < 0 || i >= int64(len(container.items)) {
		return value{}
	}
	return container.items[i]
}

// literal is the text of something that must be known when the file is loaded.
func (c *compilation) literal(node ast.Node, what string) string {
	o := c.operand(node)
	if o.constant == nil || o.constant.kind != text {
		c.fail(node, "%s must be text in quotes", what)
		return ""
	}
	return o.constant.text
}

func (c *compilation) call(n *ast.CallNode) *operand {
	switch {
	case isName(n.Callee, "typeOf"):
		o := c.operand(n.Arguments[0])
		result := c.computed(func(s *Scope) value { return textValue(typeName(o.in(s))) })
		result.checkLiteral = func(literal *value) string {
			if slices.Contains(kindNames[:], literal.text) {
				return ""
			}
			return `a type is one of "` + strings.Join(kindNames[:], `", "`) + `"`
		}
		return result
	case isName(n.Callee, "timeIn"):
		return c.fail(n, "timeIn needs a field, such as timeIn(\"Asia/Tokyo\").hour")
	}
	return c.delegate(n)
}

// typeName calls "35" a number, since some clients can send one no other way.
func typeName(v *value) string {
	if _, ok := v.asNumber(); ok {
		return kindNames[number]
	}
	return kindNames[v.kind]
}
