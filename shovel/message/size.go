package message

import (
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// headerMargin is room in a frame for the properties and our own headers: a
	// frame that is too large would close the connection.
	headerMargin = 6 << 10
	// maxHeaders leaves room under the client library's 8,192.
	maxHeaders = 8000
)

// HeaderRoom is the most bytes of headers that a frame surely holds.
func HeaderRoom(frame int) int {
	if frame <= 0 {
		frame = 128 << 10
	}
	return frame - min(headerMargin, frame/2)
}

// shrink takes the largest headers out of a dead letter until the rest fit,
// and says what it took.
func shrink(headers amqp.Table, room int) (note string) {
	bytes := header.MeasureTable(headers).Bytes
	if bytes <= room && len(headers) <= maxHeaders {
		return ""
	}
	sizes := make(map[string]int, len(headers))
	for name, v := range headers {
		sizes[name] = header.MeasureField(v).Bytes
	}
	names := slices.SortedFunc(maps.Keys(headers), func(a, b string) int { return sizes[b] - sizes[a] })
	cut := 0
	for _, name := range names {
		if bytes <= room && len(headers) <= maxHeaders {
			break
		}
		if name == envelopeHeader && sizes[name] < room/2 {
			continue
		}
		cut++
		over := bytes - room
		switch v := headers[name].(type) {
		case string:
			if over > 0 && over < len(v) {
				headers[name], bytes = v[:len(v)-over], room
				continue
			}
		case []byte:
			if over > 0 && over < len(v) {
				headers[name], bytes = v[:len(v)-over], room
				continue
			}
		}
		delete(headers, name)
		bytes -= 1 + len(name) + sizes[name]
	}
	return fmt.Sprintf("; %d of its headers were cut short or left out of this copy, to fit", cut)
}
