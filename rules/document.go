package rules

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rabbit-qps/rabbit-qps/rules/condition"
)

// document reads YAML strictly, and keeps the first fault with its line.
type document struct {
	name  string
	lines []string
	// bangs are where the file has a !.
	bangs map[position]bool
	// within begins each fault's cause with the rule that is being read.
	within string
	fault  error
}

func (d *document) failAt(line int, format string, args ...any) {
	if d.fault != nil {
		return
	}
	// The cause may quote the file, whose control characters must not reach a terminal.
	cause := strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, d.within+fmt.Sprintf(format, args...))
	d.fault = fmt.Errorf("%s:%d: %s", d.name, line, cause)
}

func (d *document) fail(at *yaml.Node, format string, args ...any) {
	d.failAt(at.Line, format, args...)
}

// yamlHints explain the usual causes of YAML's errors, from the line at fault.
var yamlHints = []struct {
	line *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile("^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`: .*["*?\[]`), "an expression or pattern may need single quotes round it"},
}

func (d *document) failYAML(err error) {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		d.failAt(1, "not valid YAML: %v", err)
		return
	}
	line, cause := min(max(fault.Mark.Line, 1), len(d.lines)), fault.Message
	if from := fault.ContextMark.Line; from > 0 && from < line {
		cause += fmt.Sprintf(", %s from line %d", fault.ContextMsg, from)
	}
	for _, h := range yamlHints {
		if h.line.MatchString(d.lines[line-1]) {
			cause += "; " + h.hint
			break
		}
	}
	d.failAt(line, "not valid YAML: %s", cause)
}

var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// read gives the file's root, or nil after a fault.
func (d *document) read(content []byte) *yaml.Node {
	if len(content) > MaxFileBytes {
		d.failAt(1, "the file is larger than 1 MiB")
		return nil
	}
	content, _, err := transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), content)
	if err != nil {
		d.failAt(1, "%v", err)
		return nil
	}
	// Text that is pasted from a page has these where it seems to have spaces.
	content = bytes.ReplaceAll(content, []byte("\u00a0"), []byte(" "))
	d.lines = lineBreak.Split(string(content), -1)
	d.bangs = findBangs(d.lines)
	// YAML's own error for these has no line.
	if i := slices.IndexFunc(d.lines, func(line string) bool { return strings.ContainsFunc(line, isNotText) }); i >= 0 {
		d.failAt(i+1, "this is not UTF-8 text, or has a control character; save the file as UTF-8")
		return nil
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); d.fault == nil; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && root == nil:
			d.failAt(1, `the file is empty; for no rules, write "rules: []"`)
		case errors.Is(err, io.EOF):
			d.resolve(root, new(int))
			if d.fault == nil {
				return root
			}
		case err != nil:
			d.failYAML(err)
		case isNull(next.Content[0]):
		case root != nil:
			d.fail(&next, "a second YAML document begins here; the file may have one")
		default:
			root = next.Content[0]
		}
	}
	return nil
}

func isNotText(r rune) bool { return r == unicode.ReplacementChar || r != '\t' && unicode.IsControl(r) }

// resolve replaces aliases with what they stand for, and refuses tags.
func (d *document) resolve(node *yaml.Node, expanded *int) {
	// A node counts for more than its text so that a cycle of aliases ends soon.
	const perNode, most = 16, 4 * MaxFileBytes
	if *expanded += perNode + len(node.Value); *expanded > most {
		d.fail(node, "the file holds too much, with its aliases written out")
	}
	// YAML would take the ! of "if: ! (a or b)" for a tag and drop it, turning the condition round.
	if node.Kind == yaml.ScalarNode && d.bangs[position{node.Line, node.Column}] {
		d.fail(node, "YAML takes a leading ! for a tag: write not, or put the whole value in quotes")
	}
	for i := 0; i < len(node.Content) && d.fault == nil; i++ {
		if alias := node.Content[i].Alias; alias != nil {
			node.Content[i] = alias
		}
		d.resolve(node.Content[i], expanded)
	}
}

type position struct{ line, column int }

func findBangs(lines []string) map[position]bool {
	bangs := map[position]bool{}
	for i, line := range lines {
		for j, r := range []rune(line) {
			if r == '!' {
				bangs[position{i + 1, j + 1}] = true
			}
		}
	}
	return bangs
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// mapping reads names and their values, with merges (<<) applied.
func (d *document) mapping(node *yaml.Node, what string) map[string]*yaml.Node {
	if node == nil || isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		d.fail(node, "%s must have the form {field: value}, not %.40q", what, cmp.Or(node.Value, "a list"))
		return nil
	}
	values := map[string]*yaml.Node{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		switch name := pair[0]; {
		case name.ShortTag() == "!!merge":
			merged = append(merged, d.oneOrMore(pair[1], "<<")...)
		case values[name.Value] != nil:
			d.fail(name, "%q is there twice", name.Value)
		default:
			values[d.text(name, "a field's name")] = pair[1]
		}
	}
	for _, other := range merged {
		for name, value := range d.mapping(other, "<<") {
			if values[name] == nil {
				values[name] = value
			}
		}
	}
	return values
}

// fields is mapping for a fixed set of names.
func (d *document) fields(node *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	values := d.mapping(node, what)
	var first *yaml.Node
	var unknown string
	for name, at := range values {
		if slices.Contains(known, name) {
			continue
		}
		if i := slices.Index(node.Content, at); i > 0 {
			at = node.Content[i-1]
		}
		if first == nil || at.Line < first.Line || at.Line == first.Line && at.Column < first.Column {
			first, unknown = at, name
		}
	}
	if first != nil {
		d.fail(first, "unknown field %q; %s may have: %s", unknown, what, strings.Join(known, ", "))
	}
	return values
}

// oneOrMore reads a list, or one value that stands for a list of one.
func (d *document) oneOrMore(node *yaml.Node, what string) []*yaml.Node {
	switch {
	case node == nil:
		return nil
	case isNull(node):
		d.fail(node, "%s has no value", what)
		return nil
	case node.Kind == yaml.SequenceNode:
		return slices.Clip(node.Content)
	}
	return []*yaml.Node{node}
}

// text reads a single value as it is written, so that a queue named 007 keeps its name.
func (d *document) text(node *yaml.Node, what string) string {
	text := strings.TrimSpace(node.Value)
	switch {
	case node.Kind != yaml.ScalarNode:
		d.fail(node, "%s must be a single value; if it begins with [ or {, put it in quotes", what)
	case isNull(node) || text == "":
		d.fail(node, "%s has no value", what)
	}
	return text
}

// commentedOut matches a comment that is really the rest of an expression, as in "any(list, # > 1)".
var commentedOut = regexp.MustCompile(`^#.*[)"]`)

func (d *document) failExpression(node *yaml.Node, field string, err error) {
	line := node.Line
	if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		line++
	}
	if fault, ok := errors.AsType[*condition.Error](err); ok && node.Style&yaml.LiteralStyle != 0 {
		line += fault.Line - 1
	}
	if node.Style == 0 && commentedOut.MatchString(node.LineComment) {
		err = fmt.Errorf("%w; YAML ends a value at \" #\": put the whole expression in single quotes", err)
	}
	d.failAt(line, "%s: %v", field, err)
}
