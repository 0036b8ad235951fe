package qps

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

const (
	// slack is how far back a release that waited may be dated.
	slack = 5 * time.Millisecond
	// maxUnconfirmed is how much of a limit a stalled broker can store up.
	maxUnconfirmed = 100 * time.Millisecond
	// stallRetry backs up the wake-up that a confirmation brings.
	stallRetry = 50 * time.Millisecond
)

// limitID names a limit. Keys and locks are one namespace, shared limits
// another, and destination queues a third.
type limitID struct {
	name   string
	shared bool
	// maxReady is above 0 for the room in a destination queue.
	maxReady int32
}

// hash is part of the stored format.
func (id limitID) hash() uint64 {
	if id.shared {
		return ^xxhash.Sum64String(id.name)
	}
	return xxhash.Sum64String(id.name) + uint64(id.maxReady)
}

// limit is a bucket in use. With no users it shrinks to a line in the ledger.
type limit struct {
	bucket
	id    limitID
	hash  uint64
	users int
	// Steering keeps the ends of pauses and holds after they have passed.
	Steering
	// stated is the last claim on it, before any override.
	stated header.Claim
	// charged is the price of all its releases. unconfirmed is the part that the
	// broker has not confirmed, and silent the part of that for silent routes.
	charged, unconfirmed, silent time.Duration
	// recorded is the end of debt that the stored state has been told of.
	recorded Time

	// waiters are the groups that queue here, and turn the last tag served.
	waiters heap.Heap[float64, *group]
	turn    float64
	// groups counts those that need it.
	groups int
	// leastCost is the lowest that a member of one has claimed.
	leastCost float64
	meter     meter
}

// acquire gives a limit one more user.
func (s *Scheduler) acquire(id limitID) *limit {
	l := s.limits[id]
	if l == nil {
		l = &limit{id: id, hash: id.hash(), leastCost: header.MaxTokens}
		l.reset(s.now, s.debts.withdraw(l.hash))
		l.Steering = s.controls.of(id, l.hash)
		s.limits[id] = l
	}
	l.users++
	return l
}

func (s *Scheduler) relinquish(l *limit) {
	if l.users--; l.users == 0 {
		delete(s.limits, l.id)
		s.debts.enter(s, Debt{l.hash, l.fullAt})
	}
}

// limitChanged wakes whoever is next at a limit.
func (s *Scheduler) limitChanged(l *limit) {
	if len(l.waiters) > 0 {
		s.wake(&l.waiters[0].Value.task)
	}
}

// need is a claim on a limit, with any override applied.
type need struct {
	limit *limit
	header.Claim
}

func (l *limit) need(c header.Claim) need {
	if l.Override.Interval > 0 {
		c.Pace = l.Override
	}
	return need{l, c}
}

// state is need for a claim that a message is making now.
func (l *limit) state(c header.Claim) need {
	l.stated = c
	return l.need(c)
}

func (n need) affordable() Time { return n.limit.fullAt.Add(-n.Headroom()) }

// outlook is when the claim could go. It is in the past by as much as there is of a burst to spend.
func (n need) outlook(now Time) Time {
	if resumes := n.limit.Resumes(); resumes > now {
		return max(resumes, n.affordable())
	}
	return max(n.limit.fullAt, now).Add(-n.Headroom())
}

func (n need) stalled() bool {
	waiting := n.limit.unconfirmed - n.limit.silent
	return waiting > 0 && waiting+n.Price() > max(maxUnconfirmed, n.Headroom()+n.Price())
}

// readyAt is Never while a destination has no room.
func (s *Scheduler) readyAt(n need) Time {
	if n.limit.id.maxReady > 0 && !s.hasRoom(n) {
		return Never
	}
	at := max(n.affordable(), n.limit.Resumes())
	if at <= s.now && n.stalled() {
		return s.now.Add(stallRetry)
	}
	return at
}

// charge is what one release took from one limit.
type charge struct {
	limit *limit
	price time.Duration
	// total is the limit's charged, with this.
	total time.Duration
}

// pay spends for a release dated at.
func (n need) pay(at Time) charge {
	l, price := n.limit, n.Price()
	if resumes := l.Resumes(); resumes != 0 {
		// A hold empties the bucket, so that messages resume at their pace.
		l.owe(at, resumes.Add(n.Headroom()))
	}
	l.spend(at, price)
	l.users++
	l.charged += price
	l.unconfirmed += price
	return charge{l, price, l.charged}
}

// refund gives back the price of a release that did not arrive, as far as later releases leave room for that.
func (s *Scheduler) refund(c charge) {
	l := c.limit
	s.cutDebt(l, max(l.fullAt.Add(-c.price), l.spent.Add(l.charged-c.total)))
}

// cutDebt shortens a debt, in the stored state too.
func (s *Scheduler) cutDebt(l *limit, fullAt Time) {
	if fullAt >= l.fullAt {
		return
	}
	stored := max(l.fullAt, l.recorded) > s.now.Add(Settling)
	l.reset(l.spent, fullAt)
	if stored {
		l.recorded = fullAt
		s.changes.Debts = append(s.changes.Debts, Debt{l.hash, fullAt})
	}
}

// record stores a debt that outlasts a change of owner, and reports whether it is one.
func (s *Scheduler) record(c charge) bool {
	l := c.limit
	if l.fullAt <= s.now.Add(Settling) {
		return false
	}
	if l.fullAt > l.recorded {
		l.recorded = l.fullAt
		if c.price < Settling {
			// Writing ahead keeps a fast limit to one write a second.
			l.recorded = l.fullAt.Add(Settling)
		}
		s.changes.Debts = append(s.changes.Debts, Debt{l.hash, l.recorded})
	}
	return true
}
