package qps

import "slices"

// anteroomWait is how long a message from the anteroom may wait in memory. Its
// line was about to spill already.
const anteroomWait = 2 * loadAhead

// anteroomPull is small, because its messages are settled out of order.
const anteroomPull = 128

// anteroom is an overflow for lines whose queues cannot be made as fast as their
// messages come. Without it they would fill the memory, and stop ingress for
// every other key. It keeps the order that they had in ingress.
type anteroom struct {
	overflow
	// inherited is true if an earlier owner filled it, so that it is not known
	// which keys have messages in it.
	inherited bool
}

func (s *Scheduler) newAnteroom(q *Queue) *anteroom {
	a := &anteroom{overflow: overflow{queue: q}}
	a.owner, q.user, s.anteroom = a, &a.task, a
	s.overflowed.count++
	return a
}

// MayArrive reports whether messages from ingress can be taken: not while older
// ones of unknown keys are in the anteroom.
func (s *Scheduler) MayArrive() bool { return s.anteroom == nil || !s.anteroom.inherited }

// openAnteroom is called when memory is short. It acts if queues are the bottleneck.
func (s *Scheduler) openAnteroom() {
	if s.declaring < s.tuning.Crowd || !s.MayArrive() {
		return
	}
	if s.anteroom == nil {
		s.newAnteroom(s.queue(QueueID{Kind: Anteroom}))
	}
	s.anteroom.opening = true
	s.wake(&s.anteroom.task)
}

// inAnteroom reports whether a new message's line has come out of the anteroom,
// and still waits for its queue.
func (s *Scheduler) inAnteroom(m *Message) bool {
	if s.anteroom == nil || s.declaring < s.tuning.Crowd || m.from == s.anteroom.queue {
		return false
	}
	k := s.keys[m.Key]
	return k != nil && slices.ContainsFunc(k.lines, func(l *line) bool {
		return l.priority == m.Priority && len(l.back) > 0 && l.back[len(l.back)-1].from == s.anteroom.queue
	})
}

func (a *anteroom) open(s *Scheduler) {
	var lines []*line
	for _, k := range s.keys {
		for _, l := range k.lines {
			if len(l.back) == 0 || l.lifo || l.priority == RetryPriority || !s.mayOverflow(l) {
				continue
			}
			// A key that will soon be clear is better off where it is.
			if (l.spilling || s.work(k, len(l.back)) > float64(anteroomWait)) && len(s.overflowed.keys)+len(lines) < maxDiverted {
				lines = append(lines, l)
			}
		}
	}
	s.moveBacks(&a.overflow, lines...)
	a.opening = false
}

func (a *anteroom) step(s *Scheduler) Time {
	q := a.queue
	if q.state != ready {
		return Never
	}
	a.admit(s)
	if a.opening {
		a.open(s)
	}
	switch {
	case q.stored == 0:
		a.inherited = false
		if s.detachIfDrained(q) {
			s.anteroom = nil
			a.close(s)
		}
	case s.ingressBytes > s.tuning.IngressBytes/2:
		// The other half is for ingress.
		return s.now.Add(stallRetry)
	default:
		s.pull(q, anteroomPull, pullBytes, withinShare)
	}
	return Never
}
