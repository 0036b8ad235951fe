package qps

import (
	"slices"
	"strings"
	"time"
)

// afterHold is how long an ended pause or hold is remembered, so that what
// comes after it is paced.
const afterHold = 10 * time.Minute

// Control is what workers and operators have asked for one name, which may be
// a key's, a lock's or a shared limit's.
type Control struct {
	Name string
	// Serial orders the versions of one control.
	Serial Time
	// PausedUntil is Never for a pause with no end.
	PausedUntil, HeldUntil Time
	// Override has an Interval of 0 if there is none.
	Override Pace
	// PurgedAt discards the key's older messages as they leave an overflow.
	PurgedAt Time
}

func (c Control) resumes() Time { return max(c.PausedUntil, c.HeldUntil) }

type control struct {
	task
	Control
}

// controls are found by folded name, since shared limits ignore letter case.
type controls struct {
	byFoldedName map[string][]*control
	serial       Time
}

// of is all that applies to a limit.
func (cs *controls) of(id limitID) (sum Control) {
	if len(cs.byFoldedName) == 0 {
		return sum
	}
	for _, c := range cs.byFoldedName[strings.ToLower(id.name)] {
		if !id.shared && c.Name != id.name {
			continue
		}
		sum.PausedUntil, sum.HeldUntil = max(sum.PausedUntil, c.PausedUntil), max(sum.HeldUntil, c.HeldUntil)
		sum.PurgedAt = max(sum.PurgedAt, c.PurgedAt)
		if c.Override.Interval > sum.Override.Interval {
			sum.Override = c.Override
		}
	}
	return sum
}

func (s *Scheduler) control(name string) *control {
	folded := strings.ToLower(name)
	for _, c := range s.controls.byFoldedName[folded] {
		if c.Name == name {
			return c
		}
	}
	c := &control{Control: Control{Name: name}}
	c.owner = c
	s.controls.byFoldedName[folded] = append(s.controls.byFoldedName[folded], c)
	s.wake(&c.task)
	return c
}

func limitsNamed(name string) [2]limitID {
	return [2]limitID{{name, false}, {strings.ToLower(name), true}}
}

// steer changes a control, has it stored, and wakes whom it concerns.
func (s *Scheduler) steer(name string, change func(*Control)) {
	c := s.control(name)
	change(&c.Control)
	s.controls.serial = max(s.controls.serial+1, s.now)
	c.Serial = s.controls.serial
	s.effects.Controls = append(s.effects.Controls, c.Control)
	s.wake(&c.task)
	if k := s.keys[name]; k != nil {
		s.wake(&k.task)
	}
	for _, id := range limitsNamed(name) {
		if l := s.limits[id]; l != nil {
			s.limitChanged(l)
			s.wakeOverflows(l)
		}
	}
}

// Hold stops releases for a time. Of overlapping holds the latest end wins.
func (s *Scheduler) Hold(name string, until Time) {
	s.steer(name, func(c *Control) { c.HeldUntil = max(c.HeldUntil, until) })
}

// Pause stops releases until a time, which may be Never.
func (s *Scheduler) Pause(name string, until Time) {
	s.steer(name, func(c *Control) { c.PausedUntil = until })
}

// Resume ends a pause and a hold.
func (s *Scheduler) Resume(name string) {
	s.steer(name, func(c *Control) { c.PausedUntil, c.HeldUntil = min(c.PausedUntil, s.now), min(c.HeldUntil, s.now) })
}

// Override replaces the pace that messages state; the zero Pace ends that.
// Debt is cut to what the new pace could have run up, so the caller must
// replace the stored state with a Snapshot.
func (s *Scheduler) Override(name string, pace Pace) {
	if pace.Interval == 0 && s.control(name).Override.Interval == 0 {
		return
	}
	s.steer(name, func(c *Control) { c.Override = pace })
	for _, id := range limitsNamed(name) {
		l := s.limit(id)
		claim := s.need(l, l.stated).Claim
		claim.Cost = max(claim.Cost, 1)
		l.reset(s.now, min(l.fullAt, s.now.Add(claim.Headroom()+claim.Price())))
		l.recorded = 0
		s.letGo(l)
	}
}

// Purge discards a key's backlog, or a limit's overflow, and counts it. It is
// over when Purging is false.
func (s *Scheduler) Purge(name string) (purged int) {
	for _, o := range s.overflowsOf(name) {
		purged += o.queue.stored
		o.queue.purging = o.queue.stored > 0
		s.overflowed.forget(o)
		s.wake(&o.task)
	}
	for hash, d := range s.divertedLines(name) {
		if !d.to.queue.purging {
			purged += d.count
		}
		delete(s.overflowed.keys, hash)
	}
	if s.overflowed.count > 0 {
		s.steer(name, func(c *Control) { c.PurgedAt = s.now })
	}
	k := s.keys[name]
	if k == nil {
		return purged
	}
	purged += k.len()
	s.dropWhere(k, Purged, func(*Message) bool { return true })
	for _, l := range k.lines {
		for _, q := range l.queues {
			q.purging, q.next = q.stored > 0, nil
		}
	}
	s.wake(&k.task)
	return purged
}

// Purging reports whether any of a key's queues has yet to be emptied.
func (s *Scheduler) Purging(name string) bool {
	if slices.ContainsFunc(s.overflowsOf(name), func(o *overflow) bool { return o.queue.purging }) {
		return true
	}
	k := s.keys[name]
	return k != nil && slices.ContainsFunc(k.lines, func(l *line) bool {
		return slices.ContainsFunc(l.queues, func(q *Queue) bool { return q.purging })
	})
}

// step forgets a control that has nothing more to say.
func (c *control) step(s *Scheduler) Time {
	switch end := c.resumes().Add(afterHold); {
	case c.Override.Interval > 0:
		return Never
	case end > s.now:
		return end
	case c.PurgedAt != 0 && s.overflowed.count > 0:
		return s.now.Add(afterHold)
	}
	c.ended = true
	folded := strings.ToLower(c.Name)
	rest := slices.DeleteFunc(s.controls.byFoldedName[folded], func(other *control) bool { return other == c })
	if s.controls.byFoldedName[folded] = rest; len(rest) == 0 {
		delete(s.controls.byFoldedName, folded)
	}
	return Never
}
