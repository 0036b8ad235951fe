package qps

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// admitSpan is how much of a limit's work is let out of its overflow at once.
	admitSpan   = 1500 * time.Millisecond
	maxAdmitted = 2000
	// maxDiverted bounds the memory spent on knowing which keys are in overflow.
	maxDiverted = 500_000
)

// overflow is a second ingress for the many keys behind one limit. While it
// holds anything, all new messages of its priority under that limit go there.
type overflow struct {
	task
	// limit is nil for the anteroom.
	limit *limit
	queue *Queue
	// opening is true until the lines that wait in memory have moved in.
	opening bool
	// stride grows while pulls bring no new key, to read past a flood.
	stride int
}

// overflowed knows which lines have messages in an overflow, so that their
// next ones follow even if they name other limits.
type overflowed struct {
	count int
	keys  map[uint64]diverted
}

type diverted struct {
	to    *overflow
	count int
}

func (d *overflowed) forget(o *overflow) {
	maps.DeleteFunc(d.keys, func(_ uint64, line diverted) bool { return line.to == o })
}

// overflowsOf lists the overflows of the lock and the shared limit that have a name.
func (s *Scheduler) overflowsOf(name string) (overflows []*overflow) {
	for _, id := range limitsNamed(name) {
		if l := s.limits[id]; l != nil {
			overflows = append(overflows, l.overflows...)
		}
	}
	return overflows
}

// divertedLines yields a key's lines in overflows, as far as this owner put them there.
func (s *Scheduler) divertedLines(key string) iter.Seq2[uint64, diverted] {
	return func(yield func(uint64, diverted) bool) {
		for priority := 0; priority < RetryPriority && s.overflowed.count > 0; priority++ {
			hash := lineHash(key, priority)
			if d, ok := s.overflowed.keys[hash]; ok && !yield(hash, d) {
				return
			}
		}
	}
}

func lineHash(key string, priority int) uint64 { return xxhash.Sum64String(key) + uint64(priority) }

func (s *Scheduler) newOverflow(l *limit, q *Queue) *overflow {
	o := &overflow{limit: l, queue: q}
	o.owner, q.user = o, &o.task
	l.overflows = append(l.overflows, o)
	s.overflowed.count++
	return o
}

func (l *limit) overflow(priority int) *overflow {
	for _, o := range l.overflows {
		if o.queue.ID.Priority == priority {
			return o
		}
	}
	return nil
}

func (s *Scheduler) wakeOverflows(l *limit) {
	for _, o := range l.overflows {
		s.wake(&o.task)
	}
}

// holds is false while the queue would not keep a message: it is being purged,
// or is in doubt and may yet be deleted and made again.
func (o *overflow) holds() bool {
	return o.queue.state == ready && !o.queue.purging && o.queue.stored+len(o.queue.loaded) > 0
}

// crowdedLimit is the limit in whose overflow a line should wait, if any.
func (s *Scheduler) crowdedLimit(l *line) *limit {
	p := l.key.party
	if p == nil || l.lifo || l.priority == RetryPriority || len(l.queues) > 0 || len(l.back) >= shortLine {
		return nil
	}
	crowded := p.waitsAt
	if crowded.waiting < s.tuning.Throng && (!l.spilling || crowded.waiting < s.tuning.Crowd) {
		return nil
	}
	if !l.back[0].names(crowded.id) || !s.mayOverflow(l) {
		return nil
	}
	return crowded
}

// fresh is false for what has come out of an overflow: that is older than what
// is still in it, and would only be read again.
func (m *Message) fresh() bool { return m.from == nil || m.from.ID.Kind == DelayRung }

func (s *Scheduler) mayOverflow(l *line) bool {
	return l.back[0].fresh() && s.overflowFor(l.back[0]) == nil
}

func (s *Scheduler) openOverflow(crowded *limit, l *line) {
	o := crowded.overflow(l.priority)
	if o == nil {
		id := QueueID{Kind: LockOverflow, Name: crowded.id.name, Priority: l.priority}
		if crowded.id.shared {
			id.Kind = SharedOverflow
		}
		o = s.newOverflow(s.limit(crowded.id), s.queue(id))
	}
	o.opening = true
	s.wake(&o.task)
}

func (m *Message) names(id limitID) bool {
	if !id.shared {
		return m.Own.Name == id.name
	}
	return slices.ContainsFunc(m.Shared, func(c Claim) bool { return c.Name == id.name })
}

// overflowFor is the overflow that a new message has to go through, if any.
func (s *Scheduler) overflowFor(m *Message) *overflow {
	if s.overflowed.count == 0 {
		return nil
	}
	if d, ok := s.overflowed.keys[lineHash(m.Key, m.Priority)]; ok {
		return d.to
	}
	if m.LIFO {
		return nil
	}
	if s.inAnteroom(m) {
		return &s.anteroom.overflow
	}
	holding := func(id limitID) *overflow {
		if l := s.limits[id]; l != nil {
			if o := l.overflow(m.Priority); o != nil && o.holds() {
				return o
			}
		}
		return nil
	}
	o := holding(limitID{name: m.Own.Name})
	for _, c := range m.Shared {
		o = cmp.Or(o, holding(limitID{c.Name, true}))
	}
	return o
}

// divert parks a new message in its overflow, and reports whether it has one.
func (s *Scheduler) divert(m *Message) bool {
	o := s.overflowFor(m)
	if o == nil {
		return false
	}
	if k := s.keys[m.Key]; k != nil {
		l := k.lineFor(m)
		s.wake(&k.task)
		if l.lifo {
			return false
		}
		if n := len(l.back); n > 0 && l.back[n-1].from != o.queue {
			s.moveBacks(o, l)
		}
	}
	s.overflowPark(o, m)
	return true
}

func (s *Scheduler) overflowPark(o *overflow, m *Message) {
	hash := lineHash(m.Key, m.Priority)
	d, known := s.overflowed.keys[hash]
	if known || len(s.overflowed.keys) < maxDiverted {
		s.overflowed.keys[hash] = diverted{o, d.count + 1}
	}
	m.Entered = s.now
	s.park(m, o.queue, s.keys[m.Key])
}

// moveBacks parks what lines have in memory, in the order that it came.
func (s *Scheduler) moveBacks(o *overflow, lines ...*line) {
	var moved []*Message
	for _, l := range lines {
		moved = append(moved, l.back...)
		s.countBack(l, -l.backBytes)
		l.back, l.spilling = nil, false
	}
	slices.SortFunc(moved, func(a, b *Message) int { return cmp.Compare(a.serial, b.serial) })
	for _, m := range moved {
		s.overflowPark(o, m)
		s.wake(&s.keys[m.Key].task)
	}
}

func (o *overflow) open(s *Scheduler) {
	var lines []*line
	for _, k := range s.keys {
		for _, l := range k.lines {
			if l.priority != o.queue.ID.Priority || l.lifo || !slices.ContainsFunc(l.back, func(m *Message) bool { return m.names(o.limit.id) }) {
				continue
			}
			if to := s.overflowFor(l.back[0]); to == nil || to == o && l.back[0].fresh() {
				lines = append(lines, l)
			}
		}
	}
	s.moveBacks(o, lines...)
	o.opening = false
}

func (o *overflow) step(s *Scheduler) Time {
	q := o.queue
	if q.state != ready {
		return Never
	}
	if len(q.loaded) > 0 {
		// Their keys are counted before more is read.
		o.admit(s)
		return s.now
	}
	if o.opening && !q.purging {
		o.open(s)
	}
	if s.detachIfDrained(q) {
		o.limit.overflows = slices.DeleteFunc(o.limit.overflows, func(other *overflow) bool { return other == o })
		s.letGo(o.limit)
		o.close(s)
		return Never
	}
	if q.purging {
		s.pull(q, 1, 0, withinShare)
		return Never
	}
	if resumes := s.controls.of(o.limit.id).resumes(); resumes > s.now.Add(admitSpan) {
		// Keys that were let out now would wait long enough to need a queue each.
		return min(resumes.Add(-admitSpan), s.now.Add(time.Hour))
	}
	most := int(min(admitSpan/max(s.need(o.limit, o.limit.stated).Price(), 1), maxAdmitted)) + 1
	if o.limit.stated.Name == "" {
		// The limit's pace is not known until a message is read.
		most = 1
	}
	if q.stored == 0 || o.limit.newcomers > most/2 || o.limit.waiting > maxAdmitted {
		return Never
	}
	if !s.HasRoom() {
		return s.now.Add(stallRetry)
	}
	s.pull(q, max(most-o.limit.newcomers, o.stride), pullBytes, withinShare)
	return Never
}

// admit lets pulled messages join their lines.
func (o *overflow) admit(s *Scheduler) {
	keys := len(s.keys)
	for _, m := range o.queue.loaded {
		if m.Joined <= s.controls.of(limitID{name: m.Key}).PurgedAt {
			s.drop(m, Purged)
			continue
		}
		s.join(m)
		hash := lineHash(m.Key, m.Priority)
		if d, known := s.overflowed.keys[hash]; known && m.Entered >= s.started {
			if d.count--; d.count == 0 {
				delete(s.overflowed.keys, hash)
			} else {
				s.overflowed.keys[hash] = d
			}
		}
	}
	o.queue.loaded = nil
	if o.stride = min(2*o.stride+1, 128); len(s.keys) > keys {
		o.stride = 0
	}
}

func (o *overflow) close(s *Scheduler) {
	o.ended = true
	s.overflowed.forget(o)
	if s.overflowed.count--; s.overflowed.count == 0 {
		s.overflowed.keys = map[uint64]diverted{}
	}
}
