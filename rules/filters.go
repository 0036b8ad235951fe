package rules

import (
	"fmt"
	"math"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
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
	switch size := header.MeasureTable(d.Headers); {
	case size.Bytes > f.maxHeaderSize:
		return fmt.Sprintf("filter max_header_size: the headers have %d bytes; accepted: at most %d", size.Bytes, f.maxHeaderSize)
	case size.Depth > f.maxHeaderDepth:
		return fmt.Sprintf("filter max_header_depth: the headers are %d deep; accepted: at most %d", size.Depth, f.maxHeaderDepth)
	}
	return ""
}
