package qps

import "github.com/rabbit-qps/rabbit-qps/batching"

const (
	// maxRunning pulls may be under way, each of up to maxPull messages.
	maxRunning = 64
	maxPull    = 2000
	// unknownBytes is reserved for a message from a queue that was never read.
	unknownBytes = 64 << 10
)

type pullState struct {
	// wanted is the size of the next pull, and bytes its bound; 0 for none.
	wanted, bytes int
	// listed is true while it is in the pullQueue.
	listed, running bool
	urgency         urgency
	discarding      bool
	reserved        int
	// unsure counts parks that the running pull may or may not have seen.
	unsure int
}

// urgency ranks pulls. The more urgent go first, and may go further past the
// memory budget, so that large messages of some keys never stop the rest.
type urgency int

const (
	// withinShare pulls add up to no more than the budget.
	withinShare urgency = iota
	// completing pulls bring the rest of a batch, which frees its memory.
	completing
	beyondShare
	// surveying pulls only find out what a queue holds, after a change of owner.
	surveying
	urgencies
)

// pullQueue lines pulls up for memory and channels.
type pullQueue struct {
	lists   [urgencies][]*Queue
	running int
}

// pull asks for messages. The user is woken with them.
func (s *Scheduler) pull(q *Queue, count, bytes int, u urgency) {
	if q.pull.running || q.state != ready {
		return
	}
	if !q.pull.listed || q.pull.urgency != u {
		s.pulls.lists[u] = append(s.pulls.lists[u], q)
	}
	q.pull = pullState{wanted: count, bytes: bytes, listed: true, urgency: u}
}

// nextPulls is the list from which a pull may start, if any.
func (s *Scheduler) nextPulls() (urgency, bool) {
	budget := s.tuning.PulledBytes * 5 / 4
	ceilings := [urgencies]int{withinShare: 2*budget + batching.MaxBytes, completing: budget + batching.MaxBytes, beyondShare: budget, surveying: budget}
	for u, list := range s.pulls.lists {
		if len(list) > 0 && s.pulls.running < maxRunning && s.pulledBytes < ceilings[u] {
			return urgency(u), true
		}
	}
	return 0, false
}

func (s *Scheduler) startPulls() {
	for u, ok := s.nextPulls(); ok; u, ok = s.nextPulls() {
		list := &s.pulls.lists[u]
		q := (*list)[0]
		if (*list)[0], *list = nil, (*list)[1:]; q.pull.listed && q.pull.urgency == u {
			q.pull.listed = false
			s.startPull(q)
		}
	}
}

func (s *Scheduler) startPull(q *Queue) {
	count, bytes := q.pull.wanted, q.pull.bytes
	if count == 0 || q.stored <= q.parking || q.purging && q.parking > 0 {
		return
	}
	returned, expect := 0, 0
	if s.tuning.Quorum && q.returned > 0 {
		// Leaving some behind would put the next ones returned after them.
		returned, expect = q.returned, q.stored-q.parking
		count, bytes = max(count, returned), bytes+returned*q.typicalBytes*2
	}
	typical := q.typicalBytes
	if typical == 0 {
		typical = unknownBytes
	}
	q.pull = pullState{running: true, discarding: q.purging, unsure: q.parking, reserved: min(bytes, min(count, q.stored)*typical)}
	inTurn := q.ID.ofLine() || q.returned > 0
	q.returned = 0
	s.pulledBytes += q.pull.reserved
	s.pulls.running++
	s.effects.Pulls = append(s.effects.Pulls, Pull{q, count, bytes, returned, expect, inTurn, q.purging})
}

// Pulled reports a pull's messages, and how many the broker said were left.
// A message that could not be read has no key.
func (s *Scheduler) Pulled(q *Queue, messages []*Message, left int) {
	s.pulls.running--
	s.pulledBytes -= q.pull.reserved
	// Our own count is exact, unless someone else has filled or purged the
	// queue. Too high a count costs an empty pull; too low would strand messages.
	q.stored -= len(messages)
	if most := left + q.pull.unsure; q.guessed || q.stored < left || q.stored > most {
		q.stored, q.guessed = most, q.pull.unsure > 0
	}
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
