package qps

import (
	"slices"
	"time"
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
	Messages []*Message
	// AwaitsState releases are published, in order, only once all Debts so far
	// are stored.
	AwaitsState bool

	key     *key
	at      Time
	paid    bool
	charges []charge
	gauge   *gauge

	confirmed, silent bool
	// Room for the usual case saves two allocations.
	oneMessage [1]*Message
	oneCharge  [1]charge
}

type charge struct {
	limit *limit
	price time.Duration
}

// release spends from all of a batch's limits, and takes it off its lines.
func (s *Scheduler) release(k *key, batch []*Message, needs []need) *Release {
	r := &Release{key: k, at: s.now, paid: batch[0].paid(), AwaitsState: k.awaitingState > 0}
	r.Messages, r.charges = append(r.oneMessage[:0], batch...), r.oneCharge[:0]
	clear(batch)

	due := s.now.Add(-slack)
	for _, m := range r.Messages {
		s.pop(k.firstLine()).waiting = false
		due = max(due, m.Joined)
		k.unconfirmedBytes += m.bytes
	}
	for _, n := range needs {
		due = max(due, n.affordable(), n.resumes)
	}
	for _, n := range needs {
		price := n.Price()
		if r.paid {
			// No new token, but the wait after a message counts from when it goes.
			n.limit.owe(s.now, s.now.Add(price))
		} else {
			s.spend(n, min(due, s.now))
		}
		r.AwaitsState = s.record(n.limit, price) || r.AwaitsState
		n.limit.users++
		n.limit.unconfirmed += price
		r.charges = append(r.charges, charge{n.limit, price})
	}
	if r.AwaitsState {
		k.awaitingState++
	}
	k.unconfirmed += len(r.Messages)
	k.meter.mark(s.now, len(r.Messages))
	k.bid = bid{}
	s.fill(r)
	s.effects.Releases = append(s.effects.Releases, r)
	return r
}

// Confirmed reports that the broker has answered for all of a release. Those
// that it refused wait again, and the rest are the caller's to settle.
func (s *Scheduler) Confirmed(r *Release, refused []*Message) {
	k := r.key
	s.silence.confirm(r)
	for _, c := range r.charges {
		if s.now.Sub(r.at) > stall {
			// All that was held back arrives now, so the wait after it starts now.
			c.limit.owe(s.now, s.now.Add(c.limit.unconfirmed))
		}
		c.limit.unconfirmed -= c.price
		s.limitChanged(c.limit)
		s.letGo(c.limit)
	}
	if r.AwaitsState {
		k.awaitingState--
	}
	if r.gauge != nil {
		r.gauge.unconfirmed -= r.arrivals()
	}
	k.unconfirmed -= len(r.Messages)
	for _, m := range r.Messages {
		k.unconfirmedBytes -= m.bytes
	}
	if len(refused) > 0 {
		s.retry(k, refused, r.paid)
	} else if r.paid {
		k.backoff = firstBackoff / 2
	}
	if l := k.firstLine(); l == nil || l.priority != RetryPriority {
		k.backoff = 0
	}
	s.wake(&k.task)
}

// retry puts refused messages in the retry line: at its front if they came from it.
func (s *Scheduler) retry(k *key, refused []*Message, again bool) {
	if s.now >= k.notBefore {
		k.backoff = min(max(2*k.backoff, firstBackoff), lastBackoff)
		k.notBefore = s.now.Add(k.backoff)
	}
	l := k.line(RetryPriority, false)
	if again {
		refused = slices.Clone(refused)
		slices.Reverse(refused)
	}
	for _, m := range refused {
		m.Priority, m.waiting = RetryPriority, true
		switch {
		case !again:
			l.back = append(l.back, m)
		case m.from != nil && slices.Contains(l.queues, m.from):
			m.from.loaded = slices.Insert(m.from.loaded, 0, m)
			continue
		default:
			l.back = slices.Insert(l.back, 0, m)
		}
		s.countBack(l, m.bytes)
	}
}
