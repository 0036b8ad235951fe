package qps

import (
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

// Wait is what a key waits on.
type Wait string

// What a key can wait on.
const (
	WaitsOnOwnLimit    Wait = "own limit"
	WaitsOnLock        Wait = "lock"
	WaitsOnSharedLimit Wait = "shared limit"
	WaitsOnPause       Wait = "pause"
	WaitsOnHold        Wait = "hold"
	WaitsOnBatch       Wait = "batch"
	WaitsOnDestination Wait = "destination"
	WaitsOnBroker      Wait = "broker"
)

// Report describes one name: a key, a lock or a shared limit.
type Report struct {
	Control
	// Overflowed are those of Waiting that are in an overflow queue.
	Waiting, Overflowed int
	// Pace is the one in force, and Source "header", "rule" or "override".
	Pace        Pace
	Source      string
	PerSecond   float64
	WaitsOn     Wait
	WaitsOnName string
	// Oldest is when the longest-waiting message known joined; 0 if none is.
	Oldest Time
	// Drained is an estimate; Never if there is none.
	Drained Time
}

// Totals sums up all that waits.
type Totals struct {
	Waiting, WaitingKeys, InDebt, Delayed, Queues, Bytes int
	// Oldest is as in Report.
	Oldest Time
}

// oldest is as far as is known without reading a queue.
func (k *key) oldest() Time {
	oldest := Never
	for _, l := range k.lines {
		if len(l.back) > 0 {
			oldest = min(oldest, l.back[0].Joined)
		}
		for _, q := range l.queues {
			oldest = min(oldest, q.oldest())
		}
	}
	return oldest
}

func (q *Queue) oldest() Time {
	switch {
	case len(q.loaded) > 0:
		return q.loaded[0].Joined
	case q.stored > 0 && q.frontJoined != 0:
		return q.frontJoined
	}
	return Never
}

// Totals counts all that waits.
func (s *Scheduler) Totals() Totals {
	t := Totals{InDebt: s.ledger.count, Delayed: s.soon, Queues: len(s.queues), Bytes: s.ingressBytes + s.pulledBytes, Oldest: Never}
	for _, k := range s.keys {
		if n := k.len(); n > 0 {
			t.Waiting, t.WaitingKeys, t.Oldest = t.Waiting+n, t.WaitingKeys+1, min(t.Oldest, k.oldest())
		}
	}
	t.WaitingKeys += len(s.overflowed.keys)
	for _, l := range s.limits {
		if l.fullAt > s.now {
			t.InDebt++
		}
		for _, o := range l.overflows {
			t.Waiting, t.Oldest = t.Waiting+o.queue.stored, min(t.Oldest, o.queue.oldest())
		}
	}
	if a := s.anteroom; a != nil {
		t.Waiting += a.queue.stored
	}
	for i := range s.rungs {
		t.Delayed += len(s.rungs[i].back)
		if q := s.rungs[i].queue; q != nil {
			t.Delayed += q.stored + len(q.loaded)
		}
	}
	if t.Oldest == Never {
		t.Oldest = 0
	}
	return t
}

// Backlogs gives the names worth reporting, and how many messages wait under each.
func (s *Scheduler) Backlogs() map[string]int {
	backlogs := make(map[string]int, len(s.keys))
	for _, named := range s.controls.byFoldedName {
		for _, c := range named {
			if c.resumes() > s.now || c.Override.Interval > 0 {
				backlogs[c.Name] = 0
			}
		}
	}
	for name, k := range s.keys {
		if n := k.len(); n > 0 {
			backlogs[name] = n
		}
	}
	for id, l := range s.limits {
		for _, o := range l.overflows {
			backlogs[id.name] += o.queue.stored
		}
	}
	return backlogs
}

// Report describes a name, whether or not anything waits under it.
func (s *Scheduler) Report(name string) Report {
	r := Report{Control: s.controls.of(limitID{name: name}), Oldest: Never, Drained: s.now}
	r.Name = name
	for _, id := range limitsNamed(name) {
		if l := s.limits[id]; l != nil && l.parties > 0 {
			r.claimed(l.stated)
			r.PerSecond = l.meter.perSecond(s.now)
		}
	}
	var work float64
	// A key's place in an overflow is not known, so all of it counts as ahead.
	addOverflow := func(o *overflow, waiting int) {
		l := o.limit
		r.Waiting, r.Overflowed, r.Oldest = r.Waiting+waiting, r.Overflowed+waiting, min(r.Oldest, o.queue.oldest())
		if r.WaitsOn = WaitsOnBroker; l == nil {
			return
		}
		r.WaitsOn, r.WaitsOnName, r.Drained = s.waitAt(l), l.id.name, max(r.Drained, l.fullAt, s.controls.of(l.id).resumes())
		work += float64(o.queue.stored) * float64(s.need(l, l.stated).Price())
	}
	for _, o := range s.overflowsOf(name) {
		addOverflow(o, o.queue.stored)
	}
	for _, d := range s.divertedLines(name) {
		if !slices.Contains(s.overflowsOf(name), d.to) {
			addOverflow(d.to, d.count)
		}
	}
	if k := s.keys[name]; k != nil {
		work += s.reportKey(k, &r)
	}
	r.overridden(r.Override)
	if r.Pace.Interval == 0 {
		r.Source = ""
	}
	if r.Waiting > 0 {
		r.Drained = max(r.Drained, r.resumes()).Add(time.Duration(min(work, longestDebt)))
	}
	if r.Oldest == Never {
		r.Oldest = 0
	}
	return r
}

func (r *Report) claimed(c Claim) {
	r.Pace, r.Source = c.Pace, "header"
	if c.Ruled {
		r.Source = "rule"
	}
}

func (r *Report) overridden(override Pace) {
	if override.Interval > 0 {
		r.Pace, r.Source = override, "override"
	}
}

// waitAt is what stops the keys that queue at a lock or shared limit.
func (s *Scheduler) waitAt(l *limit) Wait {
	switch steering := s.controls.of(l.id); {
	case steering.PausedUntil > s.now:
		return WaitsOnPause
	case steering.HeldUntil > s.now:
		return WaitsOnHold
	case l.id.shared:
		return WaitsOnSharedLimit
	}
	return WaitsOnLock
}

// reportKey adds a key's part, and returns its work in nanoseconds.
func (s *Scheduler) reportKey(k *key, r *Report) (work float64) {
	waiting := k.len()
	r.Waiting, r.PerSecond, r.Oldest = r.Waiting+waiting, k.meter.perSecond(s.now), min(r.Oldest, k.oldest())
	if waiting == 0 {
		return 0
	}
	r.WaitsOn, r.WaitsOnName, r.Drained = k.waitsOn, "", max(k.due, r.Drained)
	head := k.bid.head
	if head == nil {
		return 0
	}
	r.claimed(head.Own)
	r.overridden(s.controls.of(limitID{name: head.Own.Name}).Override)
	if k.party != nil {
		r.WaitsOn, r.WaitsOnName, r.Drained = s.waitAt(k.party.waitsAt), k.party.waitsAt.id.name, max(r.Drained, k.party.due)
	} else if k.waitsOn == WaitsOnDestination {
		r.WaitsOnName, r.Drained = head.Counted, Never
	}
	return s.work(k, waiting) - s.work(k, 1)
}

// Peek lists a key's next messages. If they are not whole, they are being
// loaded: ask again.
func (s *Scheduler) Peek(name string, most int) (messages []*Message, whole bool) {
	k := s.keys[name]
	if k == nil {
		return nil, true
	}
	k.peek, k.peekUntil = most, s.now.Add(time.Second)
	s.wake(&k.task)
	bytes := 0
	for _, l := range k.lines {
		for m := range l.upcoming {
			if m == nil || len(messages) == most {
				return messages, len(messages) == most || bytes > batching.MaxBytes
			}
			messages, bytes = append(messages, m), bytes+m.bytes
		}
	}
	return messages, true
}
