package admin

import (
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Describe fills a Message's Properties, Headers, Body and Size. The result
// shares no memory with p, so keeping it does not keep a large body.
func Describe(p amqp.Publishing) Message {
	headers := make(TextMap, len(p.Headers))
	for name, value := range p.Headers {
		headers[Text(name)] = Text(fieldText(value))
	}
	return Message{
		Properties: describeProperties(p),
		Headers:    headers,
		Body:       Text(p.Body[:min(len(p.Body), MaxBodyShown)]),
		Size:       len(p.Body),
	}
}

func describeProperties(p amqp.Publishing) map[string]Text {
	properties := map[string]Text{
		"content_type":     Text(p.ContentType),
		"content_encoding": Text(p.ContentEncoding),
		"correlation_id":   Text(p.CorrelationId),
		"reply_to":         Text(p.ReplyTo),
		"expiration":       Text(p.Expiration),
		"message_id":       Text(p.MessageId),
		"type":             Text(p.Type),
		"user_id":          Text(p.UserId),
		"app_id":           Text(p.AppId),
	}
	maps.DeleteFunc(properties, func(_ string, value Text) bool { return value == "" })
	if p.DeliveryMode != 0 {
		properties["delivery_mode"] = Text(fieldText(p.DeliveryMode))
	}
	if p.Priority != 0 {
		properties["priority"] = Text(fieldText(p.Priority))
	}
	if !p.Timestamp.IsZero() {
		properties["timestamp"] = Text(fieldText(p.Timestamp))
	}
	return properties
}

// fieldText writes out any AMQP field value.
func fieldText(value any) string {
	switch v := value.(type) {
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case []any:
		items := make([]string, len(v))
		for i, item := range v {
			items[i] = fieldText(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	case amqp.Table:
		items := slices.Sorted(maps.Keys(v))
		for i, name := range items {
			items[i] = name + ": " + fieldText(v[name])
		}
		return "{" + strings.Join(items, ", ") + "}"
	default:
		text, _ := header.Text(v)
		return text
	}
}

// Republish copies a delivery's body and all its properties. The header table
// and the body are shared with d.
func Republish(d amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		Headers:         d.Headers,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		DeliveryMode:    d.DeliveryMode,
		Priority:        d.Priority,
		CorrelationId:   d.CorrelationId,
		ReplyTo:         d.ReplyTo,
		Expiration:      d.Expiration,
		MessageId:       d.MessageId,
		Timestamp:       d.Timestamp,
		Type:            d.Type,
		UserId:          d.UserId,
		AppId:           d.AppId,
		Body:            d.Body,
	}
}
