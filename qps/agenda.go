package qps

// stepper is anything that waits. step does all that is due, however often it
// is called, and returns when it should next run if nothing wakes it first.
type stepper interface {
	step(s *Scheduler) Time
}

// task is a stepper's place on the agenda.
type task struct {
	timer entry[Time, *task]
	owner stepper
	woken bool
	// ended tasks ignore wake-ups from those who still point at them.
	ended bool
}

// agenda is the one timer heap, and the tasks to run now.
type agenda struct {
	timers ranking[Time, *task]
	woken  []*task
	serial uint64
}

func (a *agenda) nextSerial() uint64 {
	a.serial++
	return a.serial
}

func (a *agenda) wake(t *task) {
	if t != nil && !t.woken {
		t.woken = true
		a.woken = append(a.woken, t)
	}
}

func (a *agenda) wakeAt(t *task, at Time) {
	switch {
	case at == Never:
		a.timers.remove(&t.timer)
	case !t.timer.ranked() || t.timer.rank != at:
		t.timer.value, t.timer.rank, t.timer.serial = t, at, a.nextSerial()
		a.timers.put(&t.timer)
	}
}

// run steps every task that is due, and those that they wake.
func (s *Scheduler) run() {
	for len(s.timers) > 0 && s.timers[0].rank <= s.now {
		t := s.timers[0].value
		s.timers.remove(&t.timer)
		s.wake(t)
	}
	for i := 0; i < len(s.woken); i++ {
		t := s.woken[i]
		s.woken[i], t.woken = nil, false
		if !t.ended {
			s.wakeAt(t, max(t.owner.step(s), s.now+1))
		}
	}
	s.woken = s.woken[:0]
}
