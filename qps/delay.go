package qps

import "time"

const (
	// rungCount rungs wait 1 s, 4 s, 16 s, … 194 days. They are a stored format.
	rungCount = 13
	// rungSpare is left of a delay after its last rung, so that a slow pull
	// neither makes a message late nor lets a later one pass it.
	rungSpare = time.Second
	// rungLead is how early a message may leave its rung. It is never released
	// early: it waits out the rest in memory.
	rungLead = 250 * time.Millisecond
)

// rung is a queue in which every message waits equally long, so that only its
// first can be due. One that holds up none due sooner stays until its time is
// nearly up, so traffic with one delay is parked once.
type rung struct {
	task
	index int
	queue *Queue
	// back waits for the queue to be declared.
	back []*Message
	// stride is the size of the next pull.
	stride int
	// Messages that entered after sortedSince fall due in their order, the last at lastDue.
	sortedSince, lastDue Time
}

func (r *rung) wait() time.Duration { return time.Second << (2 * r.index) }

func (r *rung) leaves(m *Message) Time {
	if m.Entered > r.sortedSince {
		return m.Joined.Add(-rungSpare - rungLead)
	}
	return min(m.Entered.Add(r.wait()), m.Joined).Add(-rungLead)
}

// adopt knows nothing of the order, even of what a host whose clock is ahead has parked.
func (r *rung) adopt(q *Queue, now Time) {
	r.attach(q)
	r.sortedSince = now.Add(time.Minute)
}

func (r *rung) attach(q *Queue) { r.queue, q.user = q, &r.task }

// delay puts a message on the longest rung that does not outlast its x-delay.
func (s *Scheduler) delay(m *Message) {
	for i := rungCount - 1; i >= 0; i-- {
		if r := &s.rungs[i]; r.wait()+rungSpare <= m.Joined.Sub(s.now) {
			if m.Joined < r.lastDue {
				r.sortedSince = max(r.sortedSince, s.now)
			}
			m.Entered, r.lastDue = s.now, m.Joined
			r.back = append(r.back, m)
			s.wake(&r.task)
			return
		}
	}
	last := &nearlyDue{message: m}
	last.owner = last
	s.soon++
	s.wakeAt(&last.task, m.Joined)
}

// nearlyDue is a delayed message that is nearly due.
type nearlyDue struct {
	task
	message *Message
}

func (l *nearlyDue) step(s *Scheduler) Time {
	s.soon--
	s.dispatch(l.message)
	return Never
}

func (r *rung) step(s *Scheduler) Time {
	if r.queue == nil {
		if len(r.back) == 0 {
			return Never
		}
		r.attach(s.queue(QueueID{Kind: DelayRung, Index: r.index}))
	}
	q := r.queue
	if q.state != ready {
		if q.stored > 0 {
			// Nothing may pass what an adopted queue holds.
			return Never
		}
		if r.moveOn(s, &r.back); len(r.back) == 0 {
			return Never
		}
		return r.leaves(r.back[0])
	}
	if len(q.loaded) > 0 {
		r.stride = max(r.stride, min(2*len(q.loaded), maxPull))
		r.moveOn(s, &q.loaded)
	}
	if n := len(q.loaded); n > 0 && r.leaves(q.loaded[n-1]) > q.loaded[0].taken.Add(s.tuning.MaxWait/4) {
		r.stride = 0
		s.giveBack(q)
	}
	for _, m := range r.back {
		if q.stored+len(q.loaded) == 0 {
			q.next = m.outline()
		}
		s.park(m, q, nil)
	}
	r.back = emptied(r.back)
	switch {
	case s.detachIfDrained(q):
		r.queue = nil
	case len(q.loaded) > 0:
		return r.leaves(q.loaded[0]).Add(rungLead / 5)
	case q.stored == 0:
		r.stride = 0
	case q.next != nil && r.leaves(q.next).Add(rungLead/5) > s.now:
		// Waking a little late lets one pull serve many.
		return r.leaves(q.next).Add(rungLead / 5)
	case s.ingressBytes > s.tuning.IngressBytes+pullBytes:
		return s.now.Add(stallRetry)
	default:
		s.pull(q, max(r.stride, 8), pullBytes/4, withinShare)
	}
	return Never
}

// moveOn dispatches the messages that have waited out the rung.
func (r *rung) moveOn(s *Scheduler, messages *[]*Message) {
	for len(*messages) > 0 && r.leaves((*messages)[0]) <= s.now {
		s.dispatch(takeEnd(messages, false))
	}
}
