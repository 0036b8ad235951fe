package condition

import (
	"maps"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // A container image may have no zones of its own.

	"github.com/expr-lang/expr/ast"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// variable is a name that expressions can use. expr takes its type from sample.
type variable struct {
	sample any
	read   func(*Scope) value
}

func textProperty(read func(*amqp.Delivery) string) variable {
	return variable{"", func(s *Scope) value { return textValue(read(s.delivery)) }}
}

func wholeProperty(read func(*amqp.Delivery) int) variable {
	return variable{0, func(s *Scope) value { return valueOf(read(s.delivery)) }}
}

var variables = map[string]variable{
	"routing_key":      textProperty(func(d *amqp.Delivery) string { return d.RoutingKey }),
	"exchange":         textProperty(func(d *amqp.Delivery) string { return OwnRoute(d).Exchange }),
	"content_type":     textProperty(func(d *amqp.Delivery) string { return d.ContentType }),
	"content_encoding": textProperty(func(d *amqp.Delivery) string { return d.ContentEncoding }),
	"correlation_id":   textProperty(func(d *amqp.Delivery) string { return d.CorrelationId }),
	"reply_to":         textProperty(func(d *amqp.Delivery) string { return d.ReplyTo }),
	"message_id":       textProperty(func(d *amqp.Delivery) string { return d.MessageId }),
	"type":             textProperty(func(d *amqp.Delivery) string { return d.Type }),
	"user_id":          textProperty(func(d *amqp.Delivery) string { return d.UserId }),
	"app_id":           textProperty(func(d *amqp.Delivery) string { return d.AppId }),
	"priority":         wholeProperty(func(d *amqp.Delivery) int { return int(d.Priority) }),
	"delivery_mode":    wholeProperty(func(d *amqp.Delivery) int { return int(max(d.DeliveryMode, amqp.Transient)) }),
	"body_size":        wholeProperty(func(d *amqp.Delivery) int { return len(d.Body) }),
	"expiration":       {0, expiration},
	"timestamp":        {time.Time{}, timestamp},
	"now":              {time.Time{}, func(s *Scope) value { return valueOf(s.now) }},
	"headers":          {map[string]any{}, func(s *Scope) value { return valueOf(s.delivery.Headers) }},
	"header_names":     {[]string{}, headerNames},
}

// OwnRoute is the destination that a message's publisher gave it.
func OwnRoute(d *amqp.Delivery) header.Route {
	raw, _ := header.Find(d.Headers, "qps-exchange")
	exchange, _ := header.Text(raw)
	return header.Route{Exchange: strings.TrimSpace(exchange), RoutingKey: d.RoutingKey}
}

func expiration(s *Scope) value {
	v := headerValue(s.delivery.Expiration)
	return valueOf(v.plainNumber())
}

func timestamp(s *Scope) value {
	if s.delivery.Timestamp.IsZero() {
		return value{}
	}
	return valueOf(s.delivery.Timestamp)
}

func headerNames(s *Scope) value {
	names := make([]string, 0, len(s.delivery.Headers))
	for name, raw := range s.delivery.Headers {
		if headerValue(raw).kind == missing {
			continue
		}
		if anyCase(name) {
			name = strings.ToLower(name)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	items := make([]value, 0, len(names))
	for _, name := range slices.Compact(names) {
		items = append(items, textValue(name))
	}
	return value{kind: list, items: items}
}

// anyCase is true for the headers that rabbit-qps itself reads. Other names
// match exactly, as they do in a headers exchange.
func anyCase(name string) bool {
	const prefix = "qps-"
	return strings.EqualFold(name[:min(len(name), len(prefix))], prefix) || strings.EqualFold(name, "x-delay")
}

// Header finds a header as expressions do; it is nil if there is none.
func Header(headers amqp.Table, name string) any {
	if anyCase(name) {
		raw, _ := header.Find(headers, name)
		return raw
	}
	return headers[name]
}

var weekdays = []string{"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"}

// timeFields are the members of time and of timeIn(zone).
var timeFields = map[string]func(time.Time) any{
	"year":      func(t time.Time) any { return t.Year() },
	"month":     func(t time.Time) any { return int(t.Month()) },
	"day":       func(t time.Time) any { return t.Day() },
	"hour":      func(t time.Time) any { return t.Hour() },
	"minute":    func(t time.Time) any { return t.Minute() },
	"second":    func(t time.Time) any { return t.Second() },
	"weekday":   func(t time.Time) any { return t.Weekday().String() },
	"week":      func(t time.Time) any { _, week := t.ISOWeek(); return week },
	"week_year": func(t time.Time) any { year, _ := t.ISOWeek(); return year },
	"date":      func(t time.Time) any { return t.Format(time.DateOnly) },
	"clock":     func(t time.Time) any { return t.Format("15:04") },
}

// timeLayouts are how a literal must be written to compare with a field.
var timeLayouts = map[string]string{"date": time.DateOnly, "clock": "15:04"}

func (c *compilation) timeField(zone *time.Location, name ast.Node) *operand {
	field, _ := name.(*ast.StringNode)
	if field == nil || timeFields[field.Value] == nil {
		return c.fail(name, "the time has only %s", strings.Join(slices.Sorted(maps.Keys(timeFields)), ", "))
	}
	read := timeFields[field.Value]
	o := c.shared("time "+zone.String()+" "+field.Value, func(s *Scope) value { return valueOf(read(s.now.In(zone))) })
	o.checkLiteral = func(literal *value) string {
		_, wantsText := read(time.Time{}).(string)
		layout := timeLayouts[field.Value]
		parsed, _ := time.Parse(layout, literal.text)
		switch {
		case !wantsText && literal.kind != number:
			return field.Value + " is a number"
		case field.Value == "weekday" && !slices.Contains(weekdays, literal.text):
			return `a weekday is one of "` + strings.Join(weekdays, `", "`) + `"`
		case layout != "" && (literal.kind != text || parsed.Format(layout) != literal.text):
			return "a " + field.Value + ` is written like "` + time.Date(2030, 1, 31, 9, 5, 0, 0, time.UTC).Format(layout) + `"`
		}
		return ""
	}
	return o
}
