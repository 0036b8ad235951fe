package condition

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// kind is a value's type. Values of two kinds are compared as the later one.
type kind uint8

const (
	missing kind = iota
	text
	number
	flag
	duration
	instant
	list
	table
)

var kindNames = [...]string{"missing", "text", "number", "boolean", "duration", "time", "list", "table"}

// exactUpTo is where float64 stops holding every whole number.
const exactUpTo = 1 << 53

// value is a header, property, literal or result, in whichever form it came.
type value struct {
	kind kind
	// stated is true if the expression fixes the kind, as a literal does. The
	// kind of a header is only its publisher's habit.
	stated bool
	// Conversions are made when first needed, and kept.
	hasText, triedNumber, hasNumber bool

	text   string
	number float64
	raw    any
	items  []value
}

func textValue(s string) value { return value{kind: text, stated: true, hasText: true, text: s} }

func numberValue(n float64) value {
	return value{kind: number, triedNumber: true, hasNumber: true, number: n}
}

func valueOf(raw any) value {
	switch r := raw.(type) {
	case nil:
		return value{}
	case string:
		return value{kind: text, hasText: true, text: r}
	case []byte:
		return value{kind: text, hasText: true, text: string(r)}
	case bool:
		return value{kind: flag, raw: raw}
	case time.Duration:
		return value{kind: duration, raw: raw}
	case time.Time:
		return value{kind: instant, raw: raw}
	case amqp.Table:
		return value{kind: table, raw: r}
	case map[string]any:
		return value{kind: table, raw: amqp.Table(r)}
	}
	if slice := reflect.ValueOf(raw); slice.Kind() == reflect.Slice {
		items := make([]value, slice.Len())
		for i := range items {
			items[i] = valueOf(slice.Index(i).Interface())
		}
		return value{kind: list, items: items}
	}
	if zone, ok := raw.(*time.Location); ok {
		return value{kind: text, hasText: true, text: zone.String(), raw: zone}
	}
	n, err := header.Number(raw)
	if err != nil {
		return value{}
	}
	v := numberValue(n)
	v.raw = raw
	return v
}

// headerValue follows the rule for all headers: void or empty is absent.
func headerValue(raw any) value {
	if v := valueOf(raw); !v.blank() {
		return v
	}
	return value{}
}

// settle makes every conversion now, so that goroutines can share a constant.
func (v *value) settle() {
	v.stated = true
	v.asText()
	v.asNumber()
	for i := range v.items {
		v.items[i].settle()
	}
}

func (v *value) blank() bool { return v.kind == missing || v.kind == text && v.text == "" }

func (v *value) asText() (string, bool) {
	if !v.hasText && (v.kind == number || v.kind == flag || v.kind == instant) {
		v.text, v.hasText = header.Text(v.scalar())
	}
	return v.text, v.hasText
}

func (v *value) asNumber() (float64, bool) {
	if !v.triedNumber && v.kind == text {
		n, err := header.Number(v.text)
		v.number, v.hasNumber, v.triedNumber = n, err == nil, true
	}
	return v.number, v.hasNumber
}

// asWhole keeps all 64 bits of an identifier, which a float64 would round.
func (v *value) asWhole() (int64, bool) {
	n, ok := v.asNumber()
	if !ok || math.Abs(n) < exactUpTo {
		return int64(n), ok && n == math.Trunc(n)
	}
	digits, _ := v.asText()
	whole, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
	return whole, err == nil
}

func (v *value) asFlag() (set, ok bool) {
	if set, ok = v.raw.(bool); ok || v.kind == missing {
		return set, ok
	}
	if n, ok := v.asNumber(); ok {
		return n == 1, n == 0 || n == 1
	}
	return header.FlagWord(v.text)
}

// holds is true for a value that says yes.
func (v *value) holds() bool {
	set, ok := v.asFlag()
	return set && ok
}

// asDuration reads a number as milliseconds, as the qps-* headers do.
func (v *value) asDuration() (time.Duration, bool) {
	if d, ok := v.raw.(time.Duration); ok {
		return d, true
	}
	d, err := header.Duration(v.scalar())
	return d, err == nil
}

// asTime reads a number as Unix seconds, which is what an AMQP timestamp is.
func (v *value) asTime() (time.Time, bool) {
	if t, ok := v.raw.(time.Time); ok {
		return t, true
	}
	if n, ok := v.asNumber(); ok {
		return time.UnixMilli(int64(n * 1000)), math.Abs(n) < exactUpTo/1000
	}
	t, err := time.Parse(time.RFC3339, strings.TrimSpace(v.text))
	return t, err == nil
}

func (v *value) scalar() any {
	switch {
	case v.raw == nil && v.kind == text:
		return v.text
	case v.raw == nil && v.kind == number:
		return v.number
	}
	return v.raw
}

// plain is the value in the Go types that expr's functions know.
func (v *value) plain() any {
	switch v.kind {
	case number:
		return v.plainNumber()
	case list:
		return plainItems(v, (*value).plain)
	case table:
		fields := map[string]any{}
		for name, raw := range v.fields() {
			if field := headerValue(raw); field.kind != missing {
				fields[name] = field.plain()
			}
		}
		return fields
	default:
		return v.scalar()
	}
}

func (v *value) fields() amqp.Table {
	fields, _ := v.raw.(amqp.Table)
	return fields
}

func plainItems(v *value, convert func(*value) any) []any {
	items := make([]any, len(v.items))
	for i := range items {
		items[i] = convert(&v.items[i])
	}
	return items
}

// plainText is plain for a function of text, to which 42 is "42".
func (v *value) plainText() any {
	if s, ok := v.asText(); ok {
		return s
	}
	if v.kind == list {
		return plainItems(v, (*value).plainText)
	}
	return v.plain()
}

// plainNumber is plain for a function of numbers, to which "42" is 42.
func (v *value) plainNumber() any {
	if whole, ok := v.asWhole(); ok {
		return int(whole)
	}
	if n, ok := v.asNumber(); ok {
		return n
	}
	switch v.kind {
	case list:
		return plainItems(v, (*value).plainNumber)
	case text:
		return nil
	default:
		return v.plain()
	}
}
