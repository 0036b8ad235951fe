package qps

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// stall is how late a confirmation must be to mean that the broker held
	// the release back.
	stall        = 250 * time.Millisecond
	firstBackoff = 50 * time.Millisecond
	lastBackoff  = 2 * time.Second
)

// Release is a message or a batch that may go.
type Release struct {
	// AwaitsState releases are published, in order, only once all changes so far are stored.
	AwaitsState bool

	key             *Key
	at              Time
	route           header.Route
	messages, bytes int
	charges         []charge
	gauge           *gauge
	arrivals        int

	confirmed, silent bool
	// Room for the usual case saves an allocation.
	oneCharge [1]charge
}

// release spends from all of a batch's limits, and takes it off its line.
func (s *Scheduler) release(k *Key, batch []*Message, needs []need) {
	r := &Release{key: k, at: s.now, route: batch[0].Route, messages: len(batch), AwaitsState: k.awaitingState > 0}
	r.charges = r.oneCharge[:0]
	due := max(s.now.Add(-slack), s.opens)
	for _, m := range batch {
		due = max(due, m.Joined)
		r.bytes += m.Bytes
	}
	clear(batch)
	for _, n := range needs {
		due = max(due, n.affordable(), n.limit.Resumes())
	}
	for _, n := range needs {
		c := n.pay(min(due, s.now))
		r.charges, r.AwaitsState = append(r.charges, c), s.record(c) || r.AwaitsState
		if n.limit.id.maxReady > 0 {
			s.fill(r, n)
		}
	}
	if r.AwaitsState {
		k.awaitingState++
	}
	k.demand.released = true
	k.unconfirmed += r.messages
	k.unconfirmedBytes += r.bytes
	k.meter.mark(s.now, r.messages)
	s.inFlight.add(s, r)
	k.line.Take(r.messages, r)
}

// Outcome is how much of a release its destinations took.
type Outcome uint8

const (
	// Taken means that nothing is left to send again.
	Taken Outcome = iota
	// SomeMessagesRefused leaves part of a batch to send again.
	SomeMessagesRefused
	// SomeRoutesRefused leaves every message to send again, but not to all its destinations.
	SomeRoutesRefused
	// Refused means that nothing arrived.
	Refused
)

// Confirmed reports that the broker has answered for all of a release. What was
// refused must be back on its line, and pays again when it goes: tokens that it
// kept would pile up, and all be spent when the destination recovers.
func (s *Scheduler) Confirmed(r *Release, outcome Outcome) {
	k := r.key
	s.inFlight.remove(r)
	for _, c := range r.charges {
		l := c.limit
		if outcome == Refused || outcome == SomeRoutesRefused && l == k.own && l.groups == 0 {
			s.refund(c)
		} else if s.now.Sub(r.at) > stall {
			// All that was held back arrives now, so the wait after it starts now.
			l.owe(s.now, s.now.Add(l.unconfirmed))
		}
		l.unconfirmed -= c.price
		s.limitChanged(l)
		s.relinquish(l)
	}
	if r.AwaitsState {
		k.awaitingState--
	}
	if r.gauge != nil {
		r.gauge.unconfirmed -= r.arrivals
	}
	k.unconfirmed -= r.messages
	k.unconfirmedBytes -= r.bytes
	if outcome == Refused {
		k.meter.count -= r.messages
	}
	switch {
	case s.now < k.notBefore:
	case outcome != Taken:
		k.backoff = min(max(2*k.backoff, firstBackoff), lastBackoff)
		k.notBefore = s.now.Add(k.backoff)
	case k.backoff > firstBackoff:
		k.backoff = firstBackoff
	default:
		// A queue that is nearly full would refuse one release and take the next, out of order.
		k.backoff = max(0, k.backoff-firstBackoff/32)
	}
	s.wake(&k.task)
}
