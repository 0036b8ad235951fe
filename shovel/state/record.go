// Package state is what outlives an owner besides the pages: debts, pauses,
// holds, overrides, and what a new owner needs to know before it has read the
// pages. It is a journal of records in a queue, of which the later count.
//
// Format 2 is big-endian, with times as nanoseconds on the writer's steady clock.
// A list is a uint32 count and its items; a text is a uint16 length and its bytes.
//
//	format      uint8
//	steady      int64   when it was written
//	wall        int64   the same moment in Unix nanoseconds
//	number      uint64  orders the records
//	last id     uint64
//	largest     uint64
//	importing   uint8
//	key queues  list of: key text, generation, first, end, largest uint64
//	debts       list of: hash uint64, until int64
//	parked      list of: hash uint64
//	done        list of: id uint64
//	controls    list of: name text, shared uint8, paused until, held until int64, interval, burst float64
//	purges      list of: key text, last id uint64
package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Type is the AMQP type of a record.
const Type = "rabbit-qps.state"

const (
	format = 2
	// itemBytes is the most that a debt, a parked key or a done id takes.
	itemBytes = 16
	// controlBytes is what a control takes besides its name.
	controlBytes = 2 + 1 + 4*8
)

// ErrNewer means that a later release wrote the record.
var ErrNewer = errors.New("the limiter's state was written by a newer release")

var errCut = errors.New("the record is cut short")

// Record is some of the state.
type Record struct {
	Number uint64
	backlog.Summary
	backlog.State
}

// Moment is one time on both clocks. Only the wall clock means anything to
// another process.
type Moment struct{ Steady, Wall qps.Time }

var order = binary.BigEndian

type encoder struct {
	body []byte
	// room is the size at which lists are cut short.
	room int
}

func (e *encoder) numbers(all ...uint64) {
	for _, n := range all {
		e.body = order.AppendUint64(e.body, n)
	}
}

func (e *encoder) flag(set bool) {
	if e.body = append(e.body, 0); set {
		e.body[len(e.body)-1] = 1
	}
}

func (e *encoder) text(s string) { e.body = append(order.AppendUint16(e.body, uint16(len(s))), s...) }

// encodeList writes as many items as fit, and returns the rest.
func encodeList[T any](e *encoder, items []T, encode func(T)) []T {
	at, n := len(e.body), 0
	for e.body = order.AppendUint32(e.body, 0); n < len(items) && len(e.body) < e.room; n++ {
		encode(items[n])
	}
	order.PutUint32(e.body[at:], uint32(n))
	return items[n:]
}

// Encode writes about room bytes of a record's state, after its summary, and leaves the rest in r.
func (r *Record) Encode(now Moment, room int) []byte {
	e := &encoder{[]byte{format}, math.MaxInt}
	e.numbers(uint64(now.Steady), uint64(now.Wall), r.Number, r.LastID, uint64(r.Largest))
	e.flag(r.Importing)
	encodeList(e, r.KeyQueues, func(q backlog.KeyQueue) {
		e.text(q.Key)
		e.numbers(uint64(q.Generation), q.First, q.End, uint64(q.Largest))
	})
	e.room = len(e.body) + room
	r.Debts = encodeList(e, r.Debts, func(d qps.Debt) { e.numbers(d.Limit, uint64(d.Until)) })
	r.Parked = encodeList(e, r.Parked, func(hash uint64) { e.numbers(hash) })
	r.Done = encodeList(e, r.Done, func(id uint64) { e.numbers(id) })
	r.Controls = encodeList(e, r.Controls, func(c qps.Control) {
		e.text(c.Name)
		e.flag(c.Shared)
		e.numbers(uint64(c.PausedUntil), uint64(c.HeldUntil), math.Float64bits(c.Override.Interval), math.Float64bits(c.Override.Burst))
	})
	r.Purges = encodeList(e, r.Purges, func(p backlog.Purge) {
		e.text(p.Key)
		e.numbers(p.LastID)
	})
	return e.body
}

// decoder gives zeros once the body has run out.
type decoder struct {
	body []byte
	cut  bool
	// shift moves times to the reader's steady clock.
	shift time.Duration
}

// newDecoder reads the times that follow the format in any record. If the wall
// clock has been set back, no time is taken to have passed.
func newDecoder(body []byte, now Moment) *decoder {
	d := &decoder{body: body[1:]}
	written := Moment{qps.Time(d.number()), qps.Time(d.number())}
	d.shift = now.Steady.Sub(written.Steady) - max(0, now.Wall.Sub(written.Wall))
	return d
}

func (d *decoder) bytes(n int) (b []byte) {
	if d.cut = d.cut || n > len(d.body); d.cut {
		return make([]byte, n)
	}
	b, d.body = d.body[:n], d.body[n:]
	return b
}

func (d *decoder) number() uint64 { return order.Uint64(d.bytes(8)) }

func (d *decoder) flag() bool { return d.bytes(1)[0] == 1 }

func (d *decoder) text() string { return string(d.bytes(int(order.Uint16(d.bytes(2))))) }

func (d *decoder) time() qps.Time {
	if t := qps.Time(d.number()); t != 0 {
		return t.Add(d.shift)
	}
	return 0
}

func (d *decoder) pace() header.Pace {
	return header.Pace{Interval: math.Float64frombits(d.number()), Burst: math.Float64frombits(d.number())}
}

func (d *decoder) debt() qps.Debt { return qps.Debt{Limit: d.number(), Until: d.time()} }

func decodeList[T any](d *decoder, decode func() T) (items []T) {
	for n := order.Uint32(d.bytes(4)); n > 0 && !d.cut; n-- {
		items = append(items, decode())
	}
	return items
}

// Decode reads a record of format 2.
func Decode(body []byte, now Moment) (r Record, err error) {
	if len(body) > 0 && body[0] > format {
		return r, fmt.Errorf("%w, in format %d", ErrNewer, body[0])
	} else if len(body) == 0 || body[0] != format {
		return r, errCut
	}
	d := newDecoder(body, now)
	r.Number, r.LastID, r.Largest, r.Importing = d.number(), d.number(), int(d.number()), d.flag()
	r.KeyQueues = decodeList(d, func() backlog.KeyQueue {
		return backlog.KeyQueue{Queue: backlog.Queue{Key: d.text(), Generation: int64(d.number())}, First: d.number(), End: d.number(), Largest: int(d.number())}
	})
	r.Debts, r.Parked, r.Done = decodeList(d, d.debt), decodeList(d, d.number), decodeList(d, d.number)
	r.Controls = decodeList(d, func() qps.Control {
		return qps.Control{Name: d.text(), Shared: d.flag(), Steering: qps.Steering{PausedUntil: d.time(), HeldUntil: d.time(), Override: d.pace()}}
	})
	r.Purges = decodeList(d, func() backlog.Purge { return backlog.Purge{Key: d.text(), LastID: d.number()} })
	if d.cut {
		return Record{}, errCut
	}
	return r, nil
}

// numberOf is 0 for anything but a record of format 2.
func numberOf(body []byte) uint64 {
	const at = 1 + 8 + 8
	if len(body) < at+8 || body[0] != format {
		return 0
	}
	return order.Uint64(body[at:])
}
