package qps

import (
	"cmp"
	"slices"
)

// line is a key's messages of one priority.
type line struct {
	key      *key
	priority int
	lifo     bool
	// queues hold its older messages, oldest first. Only a lifo line has several.
	queues []*Queue
	// back is its newer messages, which have never left memory, oldest first.
	back      []*Message
	backBytes int
	// spilling is true from the decision to spill until the back has gone.
	spilling bool
}

// dispatch sends a message that is in memory on its way to its line.
func (s *Scheduler) dispatch(m *Message) {
	switch {
	case m.expired(s.now):
		s.drop(m, Expired)
	case m.Delay > 0 && m.Joined > s.now:
		s.delay(m)
	case !s.divert(m):
		s.join(m)
	}
}

func (s *Scheduler) join(m *Message) {
	k := s.key(m.Key)
	l := k.lineFor(m)
	l.back = append(l.back, m)
	s.countBack(l, m.bytes)
	s.wake(&k.task)
}

func (s *Scheduler) countBack(l *line, bytes int) {
	l.backBytes += bytes
	s.backBytes += bytes
	if bytes > 0 && s.backBytes > s.tuning.SpillBytes && !s.relief.timer.ranked() {
		s.wakeAt(&s.relief.task, s.now+1)
	}
}

func (l *line) len() int {
	n := len(l.back)
	for _, q := range l.queues {
		n += q.stored + len(q.loaded)
	}
	return n
}

func (l *line) attach(q *Queue) {
	q.user = &l.key.task
	at, _ := slices.BinarySearchFunc(l.queues, q, func(a, b *Queue) int { return cmp.Compare(a.ID.Index, b.ID.Index) })
	l.queues = slices.Insert(l.queues, at, q)
}

func (s *Scheduler) detachDrained(l *line) {
	l.queues = slices.DeleteFunc(l.queues, func(q *Queue) bool { return !l.spilling && s.detachIfDrained(q) })
}

// top is the queue that is read next, if any has messages.
func (l *line) top() *Queue {
	for _, q := range slices.Backward(l.queues) {
		if q.stored+len(q.loaded) > 0 {
			return q
		}
	}
	return nil
}

// upcoming yields messages in the order of release, and nil on reaching one
// that is not in memory.
func (l *line) upcoming(yield func(*Message) bool) {
	if !l.lifo {
		for _, q := range l.queues {
			if !yieldAll(slices.All(q.loaded), yield) {
				return
			}
			if q.stored > 0 {
				yield(nil)
				return
			}
		}
		yieldAll(slices.All(l.back), yield)
		return
	}
	if !yieldAll(slices.Backward(l.back), yield) {
		return
	}
	for _, q := range slices.Backward(l.queues) {
		if q.stored > 0 {
			yield(nil)
			return
		}
		if !yieldAll(slices.Backward(q.loaded), yield) {
			return
		}
	}
}

func yieldAll(messages func(func(int, *Message) bool), yield func(*Message) bool) bool {
	for _, m := range messages {
		if !yield(m) {
			return false
		}
	}
	return true
}

// head is the next message, or what is remembered of it.
func (l *line) head() *Message {
	for m := range l.upcoming {
		if m == nil {
			return l.top().next
		}
		return m
	}
	return nil
}

// pop takes the next message, which must be in memory.
func (s *Scheduler) pop(l *line) *Message {
	q := l.top()
	if q != nil && (!l.lifo || len(l.back) == 0) {
		return takeEnd(&q.loaded, l.lifo)
	}
	m := takeEnd(&l.back, l.lifo)
	s.countBack(l, -m.bytes)
	return m
}

func takeEnd(messages *[]*Message, last bool) *Message {
	all, i := *messages, 0
	if *messages = all[1:]; last {
		i = len(all) - 1
		*messages = all[:i]
	}
	m := all[i]
	all[i] = nil
	return m
}

// dropWhere drops those of a key's messages in memory that match.
func (s *Scheduler) dropWhere(k *key, why DropReason, matches func(*Message) bool) {
	dropped := func(m *Message) bool {
		if !matches(m) {
			return false
		}
		s.drop(m, why)
		return true
	}
	for _, l := range k.lines {
		for _, q := range l.queues {
			q.loaded = slices.DeleteFunc(q.loaded, dropped)
		}
		l.back = slices.DeleteFunc(l.back, func(m *Message) bool {
			if !dropped(m) {
				return false
			}
			s.countBack(l, -m.bytes)
			return true
		})
	}
}
