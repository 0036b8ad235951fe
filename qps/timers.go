package qps

import "github.com/rabbit-qps/rabbit-qps/qps/heap"

// stepper is anything that waits. step does all that is due, however often it
// is called, and returns when it should next run if nothing wakes it first.
type stepper interface {
	step(s *Scheduler) Time
}

// task is a stepper's timer.
type task struct {
	timer   heap.Item[Time, *task]
	stepper stepper
	woken   bool
	// ended tasks ignore wake-ups from those who still point at them.
	ended bool
}

// timers is the one timer heap, and the tasks to run now.
type timers struct {
	pending heap.Heap[Time, *task]
	woken   []*task
	ties    uint64
}

// nextTie makes the earlier of two equal ranks go first.
func (ts *timers) nextTie() uint64 {
	ts.ties++
	return ts.ties
}

func (ts *timers) wake(t *task) {
	if !t.woken {
		t.woken = true
		ts.woken = append(ts.woken, t)
	}
}

func (ts *timers) wakeAt(t *task, at Time) {
	switch {
	case at == Never:
		ts.pending.Remove(&t.timer)
	case !t.timer.Queued() || t.timer.Rank != at:
		t.timer.Value, t.timer.Rank, t.timer.Tie = t, at, ts.nextTie()
		ts.pending.Put(&t.timer)
	}
}

func (ts *timers) end(t *task) {
	t.ended = true
	ts.pending.Remove(&t.timer)
}

// Advance does all that is due. The caller must be allowed to release.
func (s *Scheduler) Advance() {
	for len(s.pending) > 0 && s.pending[0].Rank <= s.now {
		t := s.pending[0].Value
		s.pending.Remove(&t.timer)
		s.wake(t)
	}
	for i := 0; i < len(s.woken); i++ {
		t := s.woken[i]
		s.woken[i], t.woken = nil, false
		if !t.ended {
			s.wakeAt(t, max(t.stepper.step(s), s.now+1))
		}
	}
	s.woken = s.woken[:0]
}

// Next is when Advance should be called if no event comes first.
func (s *Scheduler) Next() Time {
	switch {
	case len(s.woken) > 0:
		return s.now
	case len(s.pending) == 0:
		return Never
	}
	return s.pending[0].Rank
}
