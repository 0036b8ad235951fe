// Package state is the stored form of what outlives an owner: debts, pauses,
// holds and overrides. Records can be read in any order, and more than once.
//
// Format 1, big-endian, with times as nanoseconds on the writer's steady clock:
//
//	format   uint8
//	steady   int64    when it was written
//	wall     int64    the same moment in Unix nanoseconds
//	debts    uint32, then for each: hash uint64, until int64
//	controls to the end, each: name length uint16, name, serial int64,
//	         paused until int64, held until int64, purged at int64,
//	         interval float64, burst float64
package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	format = 1
	// DebtBytes is what each debt takes.
	DebtBytes    = 16
	headerBytes  = 1 + 8 + 8 + 4
	controlBytes = 6 * 8
	// chunkBytes keeps each message far below any broker's size limit.
	chunkBytes = 256 << 10
)

// ErrNewer means that a later release wrote the record.
var ErrNewer = errors.New("the limiter's state was written by a newer release")

var errCut = errors.New("the record is cut short")

// Record is some of the state.
type Record struct {
	Debts    []qps.Debt
	Controls []qps.Control
}

// Moment is one time on both clocks. Only the wall clock means anything to
// another process.
type Moment struct{ Steady, Wall qps.Time }

var order = binary.BigEndian

// Encode gives a record as message bodies; none if it is empty.
func (r Record) Encode(now Moment) (bodies [][]byte) {
	for len(r.Debts)+len(r.Controls) > 0 {
		debts := min(len(r.Debts), chunkBytes/DebtBytes)
		body := append(make([]byte, 0, headerBytes+debts*DebtBytes), format)
		body = order.AppendUint32(appendTimes(body, now.Steady, now.Wall), uint32(debts))
		for _, d := range r.Debts[:debts] {
			body = appendTimes(order.AppendUint64(body, d.Limit), d.Until)
		}
		r.Debts = r.Debts[debts:]
		for ; len(r.Controls) > 0 && len(body) < chunkBytes; r.Controls = r.Controls[1:] {
			c := r.Controls[0]
			body = append(order.AppendUint16(body, uint16(len(c.Name))), c.Name...)
			body = appendTimes(body, c.Serial, c.PausedUntil, c.HeldUntil, c.PurgedAt)
			body = order.AppendUint64(body, math.Float64bits(c.Override.Interval))
			body = order.AppendUint64(body, math.Float64bits(c.Override.Burst))
		}
		bodies = append(bodies, body)
	}
	return bodies
}

func appendTimes(body []byte, times ...qps.Time) []byte {
	for _, t := range times {
		body = order.AppendUint64(body, uint64(t))
	}
	return body
}

// Decode reads a body, and moves its times to the reader's steady clock. If the
// wall clock has been set back, no time is taken to have passed.
func Decode(body []byte, now Moment) (Record, error) {
	if len(body) < headerBytes {
		return Record{}, errCut
	}
	if body[0] != format {
		return Record{}, fmt.Errorf("%w, in format %d", ErrNewer, body[0])
	}
	body = body[1:]
	next := func() uint64 {
		n := order.Uint64(body)
		body = body[8:]
		return n
	}
	written := Moment{qps.Time(next()), qps.Time(next())}
	shift := now.Steady.Sub(written.Steady) - max(0, now.Wall.Sub(written.Wall))
	nextTime := func() qps.Time {
		t := qps.Time(next())
		if t == 0 {
			return 0
		}
		return t.Add(shift)
	}
	debts := int(order.Uint32(body))
	if body = body[4:]; debts > len(body)/DebtBytes {
		return Record{}, errCut
	}
	var r Record
	for range debts {
		r.Debts = append(r.Debts, qps.Debt{Limit: next(), Until: nextTime()})
	}
	for len(body) > 0 {
		if len(body) < 2 || len(body) < 2+int(order.Uint16(body))+controlBytes {
			return Record{}, errCut
		}
		end := 2 + int(order.Uint16(body))
		c := qps.Control{Name: string(body[2:end])}
		body = body[end:]
		c.Serial, c.PausedUntil, c.HeldUntil, c.PurgedAt = qps.Time(next()), nextTime(), nextTime(), nextTime()
		c.Override = header.Pace{Interval: math.Float64frombits(next()), Burst: math.Float64frombits(next())}
		r.Controls = append(r.Controls, c)
	}
	return r, nil
}
