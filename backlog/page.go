package backlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/golang/snappy"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// The page format, big-endian:
//
//	format   uint8, 2
//	id       uint64
//	step     int64   the writer's wall clock less its steady one
//	entries  one Snappy block, which holds for each entry:
//	    id, serial uint64; joined, expires, wake int64; persistent uint8;
//	    the lengths of key, head and body, uint32 each; key; head; body
//
// A lone page has one entry, whose body is beside the page in place of in it.
const (
	pageFormat  = 2
	pageHeader  = 1 + 8 + 8
	entryPrefix = 5*8 + 1 + 3*4
	// maxEntriesBytes is far above any page that is written.
	maxEntriesBytes = 4 << 20
)

// ErrNewer means that a later release wrote a page.
var ErrNewer = errors.New("waiting messages were stored by a newer release")

var errNotAPage = errors.New("it is not a page")

var order = binary.BigEndian

// Payload is a message in a form that only the caller understands.
type Payload struct {
	Head, Body []byte
	Persistent bool
}

// Entry is a parked message.
type Entry struct {
	// ID is never used twice, and rises with arrival.
	ID  uint64
	Key string
	// Serial is its place in its key's line; 0 while its x-delay runs.
	Serial uint64
	// Joined and Expires are as in qps.Message. Wake is its last forecast.
	Joined, Expires, Wake qps.Time
	Payload
}

func (e *Entry) size() int { return entryPrefix + len(e.Key) + len(e.Head) + len(e.Body) }

// Page is the stored form of some entries.
type Page struct {
	Data []byte
	// Body is that of a lone page's entry. It fits the broker's size limit, which it might not with the rest.
	Body []byte
	Lone bool
}

func appendEntry(to []byte, e *Entry, withBody bool) []byte {
	body := e.Body
	if !withBody {
		body = nil
	}
	for _, n := range [...]uint64{e.ID, e.Serial, uint64(e.Joined), uint64(e.Expires), uint64(e.Wake)} {
		to = order.AppendUint64(to, n)
	}
	if to = append(to, 0); e.Persistent {
		to[len(to)-1] = 1
	}
	for _, n := range [...]int{len(e.Key), len(e.Head), len(body)} {
		to = order.AppendUint32(to, uint32(n))
	}
	return append(append(append(to, e.Key...), e.Head...), body...)
}

// pageCodec keeps its buffer between pages.
type pageCodec struct{ buffer []byte }

func (c *pageCodec) encode(id uint64, step time.Duration, entries []byte) []byte {
	c.buffer = snappy.Encode(c.buffer[:cap(c.buffer)], entries)
	data := append(make([]byte, 0, pageHeader+len(c.buffer)), pageFormat)
	return append(order.AppendUint64(order.AppendUint64(data, id), uint64(step)), c.buffer...)
}

// openPage is a page that has been checked. Its entries last until the codec's next use.
type openPage struct {
	id      uint64
	step    time.Duration
	entries []byte
	body    []byte
	// keepAbove is the size from which an entry's body must outlast the codec's buffer.
	keepAbove int
}

func (c *pageCodec) decode(p Page) (openPage, error) {
	if len(p.Data) < pageHeader || p.Data[0] < pageFormat {
		return openPage{}, errNotAPage
	}
	if p.Data[0] > pageFormat {
		return openPage{}, fmt.Errorf("%w, in format %d", ErrNewer, p.Data[0])
	}
	if n, err := snappy.DecodedLen(p.Data[pageHeader:]); err != nil || n > maxEntriesBytes {
		return openPage{}, errNotAPage
	}
	entries, err := snappy.Decode(c.buffer[:cap(c.buffer)], p.Data[pageHeader:])
	if err != nil {
		return openPage{}, errNotAPage
	}
	c.buffer = entries
	for rest := entries; len(rest) > 0; {
		if len(rest) < entryPrefix {
			return openPage{}, errNotAPage
		}
		key, head, body := entryLengths(rest)
		if key == 0 || entryPrefix+key+head+body > len(rest) {
			return openPage{}, errNotAPage
		}
		rest = rest[entryPrefix+key+head+body:]
	}
	return openPage{order.Uint64(p.Data[1:]), time.Duration(order.Uint64(p.Data[9:])), entries, p.Body, maxEntriesBytes}, nil
}

func entryLengths(entry []byte) (key, head, body int) {
	return int(order.Uint32(entry[41:])), int(order.Uint32(entry[45:])), int(order.Uint32(entry[49:]))
}

// next reads an entry into e, and reports whether there was one.
func (p *openPage) next(e *Entry) bool {
	data := p.entries
	if len(data) == 0 {
		return false
	}
	e.ID, e.Serial, e.Persistent = order.Uint64(data), order.Uint64(data[8:]), data[40] == 1
	e.Joined, e.Expires, e.Wake = qps.Time(order.Uint64(data[16:])), qps.Time(order.Uint64(data[24:])), qps.Time(order.Uint64(data[32:]))
	key, head, body := entryLengths(data)
	if data = data[entryPrefix:]; e.Key != string(data[:key]) {
		e.Key = string(data[:key])
	}
	e.Head, e.Body, p.entries = data[key:key+head], data[key+head:key+head+body], data[key+head+body:]
	if p.body != nil {
		e.Body = p.body
	} else if e.size() > p.keepAbove {
		e.Body = bytes.Clone(e.Body)
	}
	return true
}
