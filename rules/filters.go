package rules

import (
	"fmt"
	"math"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/config"
)

// filters are the bounds checked before any rule.
type filters struct {
	minBody, maxBody, maxHeaderSize, maxHeaderDepth int
}

const unbounded = math.MaxInt

func (p *parser) filters(node *yaml.Node) filters {
	fields := p.fields(node, "filters", "min_body", "max_body", "max_header_size", "max_header_depth")
	f := filters{
		minBody:        p.size(fields["min_body"], "min_body", 0),
		maxBody:        p.size(fields["max_body"], "max_body", unbounded),
		maxHeaderSize:  p.size(fields["max_header_size"], "max_header_size", unbounded),
		maxHeaderDepth: unbounded,
	}
	if f.minBody > f.maxBody {
		p.fail(fields["min_body"], "min_body is above max_body, so no message could pass")
	}
	if node := fields["max_header_depth"]; node != nil {
		var err error
		text := p.text(node, "max_header_depth")
		if f.maxHeaderDepth, err = strconv.Atoi(text); err != nil || f.maxHeaderDepth < 1 {
			p.fail(node, "max_header_depth is %q; accepted: a whole number from 1, which allows no tables or arrays", text)
		}
	}
	return f
}

func (p *parser) size(node *yaml.Node, field string, fallback int) int {
	if node == nil {
		return fallback
	}
	text := p.text(node, field)
	size, err := config.ParseSize(text)
	if err != nil {
		p.fail(node, "%s is %q; %v", field, text, err)
	}
	return size
}

// refusal says why a message fails the filters, if it does.
func (f filters) refusal(d *amqp.Delivery) string {
	switch size := len(d.Body); {
	case size < f.minBody:
		return fmt.Sprintf("filter min_body: the body has %d bytes; accepted: at least %d", size, f.minBody)
	case size > f.maxBody:
		return fmt.Sprintf("filter max_body: the body has %d bytes; accepted: at most %d", size, f.maxBody)
	case f.maxHeaderSize == unbounded && f.maxHeaderDepth == unbounded:
		return ""
	}
	switch size, depth := measureTable(d.Headers); {
	case size > f.maxHeaderSize:
		return fmt.Sprintf("filter max_header_size: the headers have %d bytes; accepted: at most %d", size, f.maxHeaderSize)
	case depth > f.maxHeaderDepth:
		return fmt.Sprintf("filter max_header_depth: the headers are %d deep; accepted: at most %d", depth, f.maxHeaderDepth)
	}
	return ""
}

// measureTable gives the bytes that a table's fields take in AMQP's encoding,
// and its depth, which is 1 if it holds no table or array.
func measureTable(table amqp.Table) (size, depth int) {
	for name, v := range table {
		fieldSize, fieldDepth := measureField(v)
		size, depth = size+1+len(name)+fieldSize, max(depth, fieldDepth)
	}
	return size, depth + 1
}

func measureField(field any) (size, depth int) {
	const tag, length = 1, 4
	switch v := field.(type) {
	case nil:
		return tag, 0
	case bool, int8, uint8:
		return tag + 1, 0
	case int16, uint16:
		return tag + 2, 0
	case int32, uint32, float32, int:
		return tag + 4, 0
	case amqp.Decimal:
		return tag + 5, 0
	case string:
		return tag + length + len(v), 0
	case []byte:
		return tag + length + len(v), 0
	case amqp.Table:
		size, depth = measureTable(v)
		return tag + length + size, depth
	case []any:
		for _, item := range v {
			itemSize, itemDepth := measureField(item)
			size, depth = size+itemSize, max(depth, itemDepth)
		}
		return tag + length + size, depth + 1
	}
	return tag + 8, 0
}
