package qps

import (
	"cmp"
	"slices"
	"time"
)

const (
	// segmentBytes bounds a lifo segment, which is loaded whole.
	segmentBytes = 8 << 20
	// shortLine is too few messages to deserve a queue among a crowd.
	shortLine = 16
)

// spill moves a line's back to its queue when it should leave memory, and
// returns when it will have waited too long.
func (s *Scheduler) spill(l *line) Time {
	for len(l.back) > 0 {
		first := l.back[0]
		aged := first.taken.Add(s.tuning.MaxWait)
		if first.from != nil && first.from.ID.Kind == Anteroom {
			aged = first.taken.Add(anteroomWait)
		}
		l.spilling = l.spilling || aged <= s.now || s.farBehind(l)
		if crowded := s.crowdedLimit(l); crowded != nil {
			s.openOverflow(crowded, l)
			return Never
		}
		if !l.spilling {
			return aged
		}
		q := s.spillTarget(l)
		if q.state != ready || q.purging {
			// The line goes on from memory meanwhile.
			return Never
		}
		s.parkBack(l, q)
	}
	l.spilling = false
	return Never
}

// Spill has a key's messages leave memory without waiting any longer.
func (s *Scheduler) Spill(key string) {
	if k := s.keys[key]; k != nil {
		for _, l := range k.lines {
			l.spilling = len(l.back) > 0
		}
		s.wake(&k.task)
	}
}

// farBehind reports whether the back has no chance of going soon.
func (s *Scheduler) farBehind(l *line) bool {
	long, span := s.tuning.LongLine, s.tuning.MaxWait
	waiting := len(l.back)
	if q := l.top(); q != nil && q.stored > 0 && !l.lifo {
		// Only the end of a backlog waits in memory, so that the queue can drain.
		if waiting = q.stored; waiting >= long {
			return true
		}
		long, span = 0, span/10
	}
	if !l.lifo && l.key.waitsOn != WaitsOnBatch {
		// A flood that waits in memory slows ingress for everyone. A segment
		// should be full, though, and a batch may fill long before it is due.
		long = min(long, 2*shortLine)
	}
	return waiting >= long && s.work(l.key, waiting) > float64(span)
}

// work is about how many nanoseconds a key needs to release so many messages.
func (s *Scheduler) work(k *key, messages int) float64 {
	work := float64(max(k.due.Sub(s.now), 0))
	if k.bid.head != nil {
		work += float64((messages-1)/k.bid.head.batchPolicy().Size) * float64(s.gap(k))
	}
	return work
}

// spillTarget is the queue that takes the line's next parked message.
func (s *Scheduler) spillTarget(l *line) *Queue {
	id := QueueID{Kind: LineQueue, Name: l.key.name, Priority: l.priority}
	if l.lifo {
		id.Kind = StackQueue
	}
	if len(l.queues) > 0 {
		last := l.queues[len(l.queues)-1]
		if !s.segmentFull(last) {
			return last
		}
		id.Index = last.ID.Index + 1
	}
	q := s.queue(id)
	l.attach(q)
	return q
}

func (s *Scheduler) segmentFull(q *Queue) bool {
	held := q.stored + q.out
	return q.ID.Kind == StackQueue && (q.sealed || held >= s.tuning.LongLine || held*q.typicalBytes >= segmentBytes)
}

// parkBack parks the back, oldest first, as far as the queue takes it.
func (s *Scheduler) parkBack(l *line, q *Queue) {
	if q.ID.Kind == LineQueue && q.stored+len(q.loaded) == 0 {
		q.next = l.back[0].outline()
	}
	behind := l.key
	if q.stored > 0 && !l.lifo {
		// Whatever has been released since came from the queue.
		behind = nil
	}
	var m *Message
	for len(l.back) > 0 && !s.segmentFull(q) {
		m = takeEnd(&l.back, false)
		s.countBack(l, -m.bytes)
		s.park(m, q, behind)
	}
	if q.ID.Kind == StackQueue {
		q.next = m.outline()
	}
	l.spilling = l.spilling && len(l.back) > 0 && (!l.lifo || s.backBytes > s.tuning.SpillBytes)
	if head := l.key.bid.head; head != nil && head.Parcel != nil && !head.waiting {
		// The bid pointed at one of these.
		s.wake(&l.key.task)
	}
}

// relief spills the longest lines when memory runs short.
type relief struct{ task }

func (*relief) step(s *Scheduler) Time {
	if s.backBytes <= s.tuning.SpillBytes {
		return Never
	}
	s.openAnteroom()
	excess := s.backBytes - s.tuning.SpillBytes*3/4
	var lines []*line
	for _, k := range s.keys {
		for _, l := range k.lines {
			if l.spilling {
				excess -= l.backBytes
			} else if len(l.back) > 0 {
				lines = append(lines, l)
			}
		}
	}
	if excess > 0 {
		slices.SortFunc(lines, func(a, b *line) int {
			return cmp.Or(b.backBytes-a.backBytes, cmp.Compare(a.back[0].serial, b.back[0].serial))
		})
	}
	for _, l := range lines {
		if excess <= 0 {
			break
		}
		excess -= l.backBytes
		l.spilling = true
		s.wake(&l.key.task)
	}
	return s.now.Add(50 * time.Millisecond)
}
