package qps

const (
	// MaxPulls is how many pulls may be under way.
	MaxPulls = 64
	maxPull  = 2000
	// unknownBytes is reserved for a message from a queue that was never read.
	unknownBytes = 64 << 10
)

type pullState struct {
	// wanted is the size of the next pull, and bytes its bound; 0 for none.
	wanted, bytes int
	// listed is true while it is in the pullQueue.
	listed, running bool
	discarding      bool
	reserved        int
	// unsure counts parks that the running pull may or may not have seen.
	unsure int
}

// pullQueue lines pulls up for memory and channels. Surveys, which only find
// out what a queue holds after a change of owner, go last.
type pullQueue struct {
	due, surveys []*Queue
	running      int
}

// pull asks for messages. The user is woken with them.
func (s *Scheduler) pull(q *Queue, count, bytes int, survey bool) {
	if q.pull.running || q.state != ready {
		return
	}
	q.pull.wanted, q.pull.bytes = count, bytes
	if q.pull.listed {
		return
	}
	q.pull.listed = true
	if survey {
		s.pulls.surveys = append(s.pulls.surveys, q)
	} else {
		s.pulls.due = append(s.pulls.due, q)
	}
}

func (s *Scheduler) mayStartPull() bool {
	p := &s.pulls
	return len(p.due)+len(p.surveys) > 0 && p.running < MaxPulls && s.pulledBytes < s.tuning.PulledBytes
}

func (s *Scheduler) startPulls() {
	for s.mayStartPull() {
		list := &s.pulls.due
		if len(*list) == 0 {
			list = &s.pulls.surveys
		}
		q := (*list)[0]
		(*list)[0], *list = nil, (*list)[1:]
		q.pull.listed = false
		s.startPull(q)
	}
}

func (s *Scheduler) startPull(q *Queue) {
	count, bytes := q.pull.wanted, q.pull.bytes
	if count == 0 || q.stored <= q.parking || q.purging && q.parking > 0 {
		return
	}
	expect := 0
	if s.tuning.Quorum && q.returned > 0 {
		// Leaving some behind would put the next ones returned after them.
		count, bytes, expect = max(count, q.returned), bytes+q.returned*q.typicalBytes*2, q.stored-q.parking
	}
	typical := q.typicalBytes
	if typical == 0 {
		typical = unknownBytes
	}
	q.pull = pullState{running: true, discarding: q.purging, unsure: q.parking, reserved: min(bytes, min(count, q.stored)*typical)}
	q.returned = 0
	s.pulledBytes += q.pull.reserved
	s.pulls.running++
	s.effects.Pulls = append(s.effects.Pulls, Pull{q, count, bytes, expect, q.purging})
}

// Pulled reports a pull's messages, and how many the broker said were left.
// A message that could not be read has no key.
func (s *Scheduler) Pulled(q *Queue, messages []*Message, left int) {
	s.pulls.running--
	s.pulledBytes -= q.pull.reserved
	// Our own count is exact, unless someone else has filled or purged the queue.
	q.stored = min(max(q.stored-len(messages), left), left+q.pull.unsure)
	q.purging = q.purging && !q.pull.discarding
	q.pull = pullState{}
	if len(messages) > 0 || q.stored == 0 {
		q.next = nil
	}
	for _, m := range messages {
		s.take(m, q)
		q.sawBytes(m.bytes)
		switch {
		case m.Key == "":
			s.drop(m, Unreadable)
		case q.purging:
			s.drop(m, Purged)
		default:
			if q.ID.Priority == RetryPriority {
				m.Priority = RetryPriority
			}
			if q.ID.Kind != DelayRung {
				// Another host's clock may be ahead.
				m.Joined = min(m.Joined, s.now)
			}
			q.frontJoined = m.Joined
			q.loaded = append(q.loaded, m)
		}
	}
	s.queueChanged(q)
}
