package qps

import (
	"cmp"
	"iter"
	"strings"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// afterHold is how long the end of a pause or hold is remembered, so that what
// comes after it is paced.
const afterHold = 10 * time.Minute

// Steering is what workers and operators have asked of one limit.
type Steering struct {
	// PausedUntil is Never for a pause with no end.
	PausedUntil, HeldUntil Time
	// Override has an Interval of 0 if there is none.
	Override header.Pace
}

// Resumes is the end of the pause and the hold, which may be past.
func (st Steering) Resumes() Time { return max(st.PausedUntil, st.HeldUntil) }

// InForce reports whether it still has any effect.
func (st Steering) InForce(now Time) bool { return st.Resumes() > now || st.Override.Interval > 0 }

// Control is the steering of a key or lock, or of a shared limit. A command
// cannot tell which a name is, so it sets one of each.
type Control struct {
	// Name is spelt as in the last command. A shared limit's matches in any letter case.
	Name   string
	Shared bool
	Steering
}

func (c Control) id() limitID {
	if c.Shared {
		return limitID{name: strings.ToLower(c.Name), shared: true}
	}
	return limitID{name: c.Name}
}

type controls struct {
	task
	shards [Parts]map[limitID]*Control
	count  int
	// soonest is when the first control of each shard may end; 0 if none will.
	soonest [Parts]Time
	// ended has, for each control that is over, its end plus afterHold.
	ended ledger
}

func (cs *controls) of(id limitID, hash uint64) Steering {
	if c := cs.shards[hash%Parts][id]; c != nil {
		return c.Steering
	}
	if until := cs.ended.shards[hash%Parts].until[hash]; until != 0 {
		return Steering{HeldUntil: until.Add(-afterHold)}
	}
	return Steering{}
}

func (s *Scheduler) setControl(c Control) {
	cs, id := &s.controls, c.id()
	hash := id.hash()
	shard := &cs.shards[hash%Parts]
	cs.count -= len(*shard)
	if cs.ended.withdraw(hash); !c.InForce(s.now) {
		delete(*shard, id)
		cs.ended.enter(s, Debt{hash, c.Resumes().Add(afterHold)})
	} else if *shard == nil {
		*shard = map[limitID]*Control{id: &c}
	} else {
		(*shard)[id] = &c
	}
	cs.count += len(*shard)
	cs.noteEnd(s, int(hash%Parts), c)
	if l := s.limits[id]; l != nil {
		l.Steering = c.Steering
		s.limitChanged(l)
	}
}

func (cs *controls) noteEnd(s *Scheduler, shard int, c Control) {
	if end := c.Resumes(); end > s.now && end != Never && c.Override.Interval == 0 {
		cs.soonest[shard] = min(cmp.Or(cs.soonest[shard], Never), end)
		if !cs.timer.Queued() || end < cs.timer.Rank {
			s.wakeAt(&cs.task, end)
		}
	}
}

// step lets go of the names of controls that are over, a shard at a time.
func (cs *controls) step(s *Scheduler) Time {
	first := func() (shard int, at Time) {
		at = Never
		for i, soonest := range cs.soonest {
			if soonest != 0 && soonest < at {
				shard, at = i, soonest
			}
		}
		return shard, at
	}
	if shard, at := first(); at <= s.now {
		cs.soonest[shard] = 0
		for _, c := range cs.shards[shard] {
			if cs.noteEnd(s, shard, *c); !c.InForce(s.now) {
				s.setControl(*c)
			}
		}
	}
	_, at := first()
	return max(at, s.now.Add(forgetEvery))
}

// Steered yields, once each, the names whose steering is in force.
func (s *Scheduler) Steered() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, shard := range s.controls.shards {
			for _, c := range shard {
				twin := limitID{name: c.Name}
				repeats := c.Shared && s.controls.of(twin, twin.hash()).InForce(s.now)
				if c.InForce(s.now) && !repeats && !yield(c.Name) {
					return
				}
			}
		}
	}
}

// ControlCount is about how many there are.
func (s *Scheduler) ControlCount() int { return s.controls.count }

// Command changes a Steering.
type Command func(st *Steering, now Time)

// Hold stops releases for a time. Of overlapping holds the latest end wins.
func Hold(until Time) Command {
	return func(st *Steering, _ Time) { st.HeldUntil = max(st.HeldUntil, until) }
}

// Pause stops releases until a time, which may be Never.
func Pause(until Time) Command { return func(st *Steering, _ Time) { st.PausedUntil = until } }

// Resume ends a pause and a hold.
func Resume() Command {
	return func(st *Steering, now Time) {
		st.PausedUntil, st.HeldUntil = min(st.PausedUntil, now), min(st.HeldUntil, now)
	}
}

// Override replaces the pace that messages state; the zero Pace ends that.
func Override(pace header.Pace) Command { return func(st *Steering, _ Time) { st.Override = pace } }

// Steer applies a command to the key, lock and shared limit that have a name, and
// reports whether it changed anything. standingOf finds a key that has messages.
// The caller must then Wake the key.
func (s *Scheduler) Steer(name string, command Command, standingOf func(key string) (Standing, bool)) bool {
	shared := Control{Name: name, Shared: true}
	id := shared.id()
	if last := s.controls.shards[id.hash()%Parts][id]; last != nil && last.Name != name && s.limits[id] != nil {
		if _, isKey := standingOf(last.Name); !isKey && s.limits[limitID{name: last.Name}] == nil {
			// The earlier spelling meant the shared limit, and no key.
			s.steer(Control{Name: last.Name}, func(st *Steering, _ Time) { *st = Steering{} }, Standing{})
		}
	}
	standing, _ := standingOf(name)
	changed := s.steer(Control{Name: name}, command, standing)
	return s.steer(shared, command, Standing{}) || changed
}

func (s *Scheduler) steer(c Control, command Command, closed Standing) (changed bool) {
	l := s.acquire(c.id())
	defer s.relinquish(l)
	before := l.Steering
	c.Steering = before
	if command(&c.Steering, s.now); c.Steering == before {
		return false
	}
	s.setControl(c)
	s.changes.Controls = append(s.changes.Controls, c)
	if c.Override != before.Override {
		// Debt is cut to what the new pace could have run up.
		n := l.need(cmp.Or(l.stated, header.Claim{Pace: header.Pace{Interval: closed.interval, Burst: float64(closed.burst)}}))
		// A burst is at least 1, so without one the pace is not known.
		if n.Cost = max(n.Cost, 1); n.Burst > 0 {
			s.cutDebt(l, s.now.Add(n.Headroom()+n.Price()))
		}
	}
	return true
}
