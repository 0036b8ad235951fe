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
// and a text or a list begins with its length. A header's name has one byte of length and
// its numbers have AMQP's widths, so that headers which fit a frame still do in a lone page.
//
//	routing key            text
//	routes                 list of: exchange, routing key
//	set by rules           list of: name, value
//	properties             the texts in the order of textProperties; delivery mode; priority;
//	                       1 and a timestamp in seconds, or 0
//	headers                list of: name, AMQP's letter for the type, value

var order = binary.BigEndian

func textProperties(p *amqp.Publishing) [9]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

func appendNumber[N int | uint8 | int64](to []byte, n N) []byte {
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
		to = appendField(append(append(to, byte(len(name))), name...), v)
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
			return append(to, 't', 1)
		}
		return append(to, 't', 0)
	case int8:
		return append(to, 'b', byte(v))
	case uint8:
		return append(to, 'B', v)
	case int16:
		return order.AppendUint16(append(to, 's'), uint16(v))
	case uint16:
		return order.AppendUint16(append(to, 'u'), v)
	case int32:
		return order.AppendUint32(append(to, 'I'), uint32(v))
	case uint32:
		return order.AppendUint32(append(to, 'i'), v)
	case int64:
		return order.AppendUint64(append(to, 'l'), uint64(v))
	case float32:
		return order.AppendUint32(append(to, 'f'), math.Float32bits(v))
	case float64:
		return order.AppendUint64(append(to, 'd'), math.Float64bits(v))
	case amqp.Decimal:
		return order.AppendUint32(append(to, 'D', v.Scale), uint32(v.Value))
	case time.Time:
		return order.AppendUint64(append(to, 'T'), uint64(v.Unix()))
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

// fixed reads a big-endian number of so many bytes.
func (d *decoder) fixed(width int) (n uint64) {
	for _, b := range []byte(d.take(width)) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) text() string { return d.take(d.length()) }

func (d *decoder) take(n int) string {
	if d.bad = d.bad || n > len(d.head)-d.at; d.bad {
		return ""
	}
	d.at += n
	return d.texts[d.at-n : d.at]
}

func (d *decoder) table() amqp.Table {
	n := d.length()
	table := make(amqp.Table, min(n, 64))
	for ; n > 0 && !d.bad; n-- {
		name := d.take(int(d.fixed(1)))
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
		return d.fixed(1) != 0
	case 'b':
		return int8(d.fixed(1))
	case 'B':
		return uint8(d.fixed(1))
	case 's':
		return int16(d.fixed(2))
	case 'u':
		return uint16(d.fixed(2))
	case 'I':
		return int32(d.fixed(4))
	case 'i':
		return uint32(d.fixed(4))
	case 'l':
		return int64(d.fixed(8))
	case 'f':
		return math.Float32frombits(uint32(d.fixed(4)))
	case 'd':
		return math.Float64frombits(d.fixed(8))
	case 'D':
		return amqp.Decimal{Scale: uint8(d.fixed(1)), Value: int32(d.fixed(4))}
	case 'T':
		return time.Unix(int64(d.fixed(8)), 0)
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
