package qps

import (
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// slack is how far back a release that waited may be dated.
	slack = 5 * time.Millisecond
	// maxUnconfirmed is how much of a limit a stalled broker can store up.
	maxUnconfirmed = 100 * time.Millisecond
	// stallRetry backs up the wake-up that a confirmation brings.
	stallRetry = 50 * time.Millisecond
)

// limitID names a limit. Keys and locks are one namespace, shared limits another.
type limitID struct {
	name   string
	shared bool
}

// hash is part of the stored format.
func (id limitID) hash() uint64 {
	if id.shared {
		return ^xxhash.Sum64String(id.name)
	}
	return xxhash.Sum64String(id.name)
}

// limit is a bucket in use. With no users it shrinks to a line in the ledger.
type limit struct {
	bucket
	id    limitID
	hash  uint64
	users int
	// stated is the last claim on it, before any override.
	stated Claim
	// unconfirmed is the price of releases that the broker has not confirmed, and
	// silent the part of it whose destinations are to blame.
	unconfirmed, silent time.Duration
	// recorded is the end of debt that the stored state has been told of.
	recorded Time

	// seats are the parties that queue here; turn is the last rank served.
	seats ranking[float64, *party]
	turn  float64
	// parties counts those that need it, waiting their keys, and newcomers
	// the keys among these that have had no turn yet.
	parties, waiting, newcomers int
	overflows                   []*overflow
	// meter counts the releases of its parties.
	meter meter
}

// limit gives a limit one more user.
func (s *Scheduler) limit(id limitID) *limit {
	l := s.limits[id]
	if l == nil {
		l = &limit{id: id, hash: id.hash()}
		l.reset(s.now, s.ledger.withdraw(l.hash))
		s.limits[id] = l
	}
	l.users++
	return l
}

func (s *Scheduler) letGo(l *limit) {
	if l.users--; l.users == 0 {
		delete(s.limits, l.id)
		s.enter(Debt{l.hash, l.fullAt})
	}
}

// limitChanged wakes whoever is next at a limit.
func (s *Scheduler) limitChanged(l *limit) {
	if len(l.seats) > 0 {
		s.wake(&l.seats[0].value.task)
	}
}

// need is a claim on a limit, with pauses, holds and overrides applied.
type need struct {
	limit *limit
	Claim
	// resumes is the end of a pause or hold, which may be past.
	resumes Time
}

func (s *Scheduler) need(l *limit, c Claim) need {
	l.stated = c
	steering := s.controls.of(l.id)
	if steering.Override.Interval > 0 {
		c.Pace = steering.Override
	}
	return need{l, c, steering.resumes()}
}

func (n need) affordable() Time { return n.limit.fullAt.Add(-n.Headroom()) }

func (n need) stalled() bool {
	waiting := n.limit.unconfirmed - n.limit.silent
	return waiting > 0 && waiting+n.Price() > max(maxUnconfirmed, n.Headroom()+n.Price())
}

func (n need) readyAt(now Time) Time {
	at := max(n.affordable(), n.resumes)
	if at <= now && n.stalled() {
		return now.Add(stallRetry)
	}
	return at
}

// spend pays for a release dated at.
func (s *Scheduler) spend(n need, at Time) {
	if n.resumes != 0 {
		// A hold empties the bucket, so that messages resume at their pace.
		n.limit.owe(at, n.resumes.Add(n.Headroom()))
	}
	n.limit.spend(at, n.Price())
}

// record stores a debt that outlasts a change of owner, and reports whether
// it is one.
func (s *Scheduler) record(l *limit, price time.Duration) bool {
	if l.fullAt <= s.now.Add(Settling) {
		return false
	}
	if l.fullAt > l.recorded {
		l.recorded = l.fullAt
		if price < Settling {
			// Writing ahead keeps a fast limit to one write a second.
			l.recorded = l.fullAt.Add(Settling)
		}
		s.effects.Debts = append(s.effects.Debts, Debt{l.hash, l.recorded})
	}
	return true
}
