package message

import (
	"encoding/binary"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// The head of an entry is part of the page format. Numbers are zigzag varints,
// and a text or a list begins with its length.
//
//	routing key            text
//	routes                 list of: exchange, routing key
//	set by rules           list of: name, value
//	properties             the texts in the order of textProperties; delivery mode; priority;
//	                       1 and a timestamp in seconds, or 0
//	headers                list of: name, AMQP's letter for the type, value

func textProperties(p *amqp.Publishing) [9]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

func appendNumber[N int | int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64](to []byte, n N) []byte {
	return binary.AppendVarint(to, int64(n))
}

func appendText[T string | []byte](to []byte, text T) []byte {
	return append(appendNumber(to, len(text)), text...)
}

// Encode implements backlog.Content.
func (m *Message) Encode(head []byte) backlog.Payload {
	head = appendNumber(appendText(head, m.own.RoutingKey), len(m.routes))
	for _, route := range m.routes {
		head = appendText(appendText(head, route.Exchange), route.RoutingKey)
	}
	head = appendNumber(head, len(m.set))
	for name, value := range m.set {
		head = appendText(appendText(head, name), value)
	}
	p := &m.Content
	for _, text := range textProperties(p) {
		head = appendText(head, *text)
	}
	if head = appendNumber(appendNumber(head, p.DeliveryMode), p.Priority); p.Timestamp.IsZero() {
		head = appendNumber(head, 0)
	} else {
		head = appendNumber(appendNumber(head, 1), p.Timestamp.Unix())
	}
	return backlog.Payload{Head: appendTable(head, p.Headers), Body: p.Body, Persistent: p.DeliveryMode == amqp.Persistent}
}

func appendTable(to []byte, table amqp.Table) []byte {
	to = appendNumber(to, len(table))
	for name, v := range table {
		to = appendField(appendText(to, name), v)
	}
	return to
}

func appendField(to []byte, v any) []byte {
	switch v := v.(type) {
	case string:
		return appendText(append(to, 'S'), v)
	case []byte:
		return appendText(append(to, 'x'), v)
	case bool:
		if v {
			return appendNumber(append(to, 't'), 1)
		}
		return appendNumber(append(to, 't'), 0)
	case int8:
		return appendNumber(append(to, 'b'), v)
	case uint8:
		return appendNumber(append(to, 'B'), v)
	case int16:
		return appendNumber(append(to, 's'), v)
	case uint16:
		return appendNumber(append(to, 'u'), v)
	case int32:
		return appendNumber(append(to, 'I'), v)
	case uint32:
		return appendNumber(append(to, 'i'), v)
	case int64:
		return appendNumber(append(to, 'l'), v)
	case float32:
		return appendNumber(append(to, 'f'), math.Float32bits(v))
	case float64:
		return appendNumber(append(to, 'd'), math.Float64bits(v))
	case amqp.Decimal:
		return appendNumber(appendNumber(append(to, 'D'), v.Scale), v.Value)
	case time.Time:
		return appendNumber(append(to, 'T'), v.Unix())
	case amqp.Table:
		return appendTable(append(to, 'F'), v)
	case []any:
		to = appendNumber(append(to, 'A'), len(v))
		for _, item := range v {
			to = appendField(to, item)
		}
		return to
	}
	// The client library delivers no other type but nil.
	return append(to, 'V')
}

// decoder gives zeros once the head has run out. Its texts share one allocation.
type decoder struct {
	head  []byte
	texts string
	at    int
	bad   bool
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.head[d.at:])
	if d.bad = d.bad || size <= 0; d.bad {
		return 0
	}
	d.at += size
	return n
}

// length is of a text or list, so it is no more than the bytes that are left.
func (d *decoder) length() int {
	n := d.number()
	if d.bad = d.bad || n < 0 || n > int64(len(d.head)-d.at); d.bad {
		return 0
	}
	return int(n)
}

func (d *decoder) text() string {
	n := d.length()
	d.at += n
	return d.texts[d.at-n : d.at]
}

func (d *decoder) table() amqp.Table {
	n := d.length()
	table := make(amqp.Table, min(n, 64))
	for ; n > 0 && !d.bad; n-- {
		name := d.text()
		table[name] = d.field()
	}
	return table
}

func (d *decoder) field() any {
	if d.bad = d.bad || d.at == len(d.head); d.bad {
		return nil
	}
	d.at++
	switch d.head[d.at-1] {
	case 'S':
		return d.text()
	case 'x':
		return []byte(d.text())
	case 't':
		return d.number() != 0
	case 'b':
		return int8(d.number())
	case 'B':
		return uint8(d.number())
	case 's':
		return int16(d.number())
	case 'u':
		return uint16(d.number())
	case 'I':
		return int32(d.number())
	case 'i':
		return uint32(d.number())
	case 'l':
		return d.number()
	case 'f':
		return math.Float32frombits(uint32(d.number()))
	case 'd':
		return math.Float64frombits(uint64(d.number()))
	case 'D':
		return amqp.Decimal{Scale: uint8(d.number()), Value: int32(d.number())}
	case 'T':
		return time.Unix(d.number(), 0)
	case 'F':
		return d.table()
	case 'A':
		items := []any{}
		for n := d.length(); n > 0 && !d.bad; n-- {
			items = append(items, d.field())
		}
		return items
	}
	d.bad = d.bad || d.head[d.at-1] != 'V'
	return nil
}

// Open is the reverse of Encode. A message that can no longer be read waits for nothing, and has a Fault.
func Open(e *backlog.Entry) *Message {
	d, m := decoder{head: e.Head, texts: string(e.Head)}, &Message{}
	routingKey := d.text()
	for n := d.length(); n > 0; n-- {
		m.routes = append(m.routes, header.Route{Exchange: d.text(), RoutingKey: d.text()})
	}
	for n := d.length(); n > 0; n-- {
		if m.set == nil {
			m.set = map[string]string{}
		}
		name := d.text()
		m.set[name] = d.text()
	}
	p := &m.Content
	for _, text := range textProperties(p) {
		*text = d.text()
	}
	if p.DeliveryMode, p.Priority = uint8(d.number()), uint8(d.number()); d.number() != 0 {
		p.Timestamp = time.Unix(d.number(), 0)
	}
	if p.Headers, p.Body = d.table(), e.Body; len(p.Headers) == 0 {
		p.Headers = nil
	}
	if _, err := m.readRequest(routingKey); d.bad {
		m.Fault = "its stored headers are damaged"
	} else if err != nil {
		m.Fault = err.Error()
	}
	r := &m.request
	if m.Fault != "" {
		r.Spec = header.Spec{Own: header.Claim{Name: e.Key}, Route: r.Route}
		r.Batch.Size = 1
	}
	r.Key, r.Joined, r.Expires = e.Key, e.Joined, e.Expires
	return m
}
