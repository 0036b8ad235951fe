package shovel

import (
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// headerMargin is room in a frame for the properties and our own headers: a
	// frame that is too large would close the connection.
	headerMargin = 6 << 10
	// maxHeaders leaves room under the client library's 8,192.
	maxHeaders = 8000
	// What a parcel, and each field in its headers, takes in memory.
	parcelOverhead, fieldOverhead = 900, 48
)

// measure gives a value's size on the wire, or a little more, and counts its fields.
func measure(value any) (bytes, fields int) {
	add := func(name string, v any) {
		b, f := measure(v)
		bytes, fields = bytes+1+len(name)+b, fields+f
	}
	switch v := value.(type) {
	case string:
		bytes = len(v)
	case []byte:
		bytes = len(v)
	case amqp.Table:
		for name, inner := range v {
			add(name, inner)
		}
	case []any:
		for _, inner := range v {
			add("", inner)
		}
	default:
		bytes = 4
	}
	return 5 + bytes, fields + 1
}

// headerRoom is the most bytes of headers that a frame surely holds.
func (c *session) headerRoom() int {
	frame := c.release.Config.FrameSize
	if frame <= 0 {
		frame = 128 << 10
	}
	return frame - min(headerMargin, frame/2)
}

// shrink takes the largest headers out of a dead letter until the rest fit,
// and says what it took.
func shrink(headers amqp.Table, room int) (note string) {
	bytes, _ := measure(headers)
	if bytes <= room && len(headers) <= maxHeaders {
		return ""
	}
	sizes := make(map[string]int, len(headers))
	for name, v := range headers {
		sizes[name], _ = measure(v)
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
