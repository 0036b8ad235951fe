package qps

import "time"

// linger keeps a drained queue for a line that spills again.
const linger = 3 * time.Second

type queueState uint8

const (
	declaring queueState = iota
	ready
	deleting
)

// Queue is a backlog queue in the broker, as far as the scheduler knows it.
type Queue struct {
	ID QueueID

	task
	state queueState
	// user is the key, overflow or rung that it belongs to; nil once drained.
	user      *task
	idleSince Time

	// stored counts messages that have not been pulled, of which parking are
	// not yet confirmed. out counts those pulled and not yet settled.
	stored, parking, out int
	// loaded are the pulled messages that still wait, oldest first.
	loaded []*Message
	// next outlines the message that its line takes next, if that is known and
	// not in memory.
	next *Message
	// frontJoined is about when its oldest message joined its line.
	frontJoined Time
	// typicalBytes is a moving average; 0 before any message is seen.
	typicalBytes int
	// guessed is true until stored has been checked against the broker's count.
	guessed bool
	// sealed segments take no more messages, since their length is not known.
	sealed bool

	pull pullState
	// returned counts messages given back since the last pull.
	returned int
	purging  bool
}

func (s *Scheduler) newQueue(id QueueID) *Queue {
	q := &Queue{ID: id}
	q.owner = q
	s.queues[id] = q
	return q
}

// queue finds or declares a queue, which the caller then becomes the user of.
func (s *Scheduler) queue(id QueueID) *Queue {
	q := s.queues[id]
	if q == nil {
		q = s.newQueue(id)
		s.declare(q)
	}
	return q
}

func (s *Scheduler) declare(q *Queue) {
	q.state = declaring
	s.declaring++
	s.effects.Declares = append(s.effects.Declares, q)
}

func (s *Scheduler) queueChanged(q *Queue) {
	if q.user != nil {
		s.wake(q.user)
	} else {
		s.wake(&q.task)
	}
}

// Declared reports that a queue exists.
func (s *Scheduler) Declared(q *Queue) {
	s.declaring--
	s.Kept(q)
}

// Kept reports that a queue is still there. If it has no user, it lingers before it is deleted.
func (s *Scheduler) Kept(q *Queue) {
	q.state, q.idleSince = ready, s.now
	s.queueChanged(q)
}

// Deleted reports that a queue is gone.
func (s *Scheduler) Deleted(q *Queue) {
	if q.user != nil {
		s.declare(q)
		return
	}
	q.ended = true
	delete(s.queues, q.ID)
}

// Parked reports that a queue has confirmed a message.
func (s *Scheduler) Parked(q *Queue) {
	q.parking--
	if q.parking == 0 || q.stored-q.parking == 1 {
		s.queueChanged(q)
	}
}

// park moves a message to a queue, behind the releases of a key if one is given.
func (s *Scheduler) park(m *Message, q *Queue, behind *key) {
	m.waiting = false
	if q.stored+len(q.loaded) == 0 {
		q.frontJoined = m.Joined
	}
	q.stored++
	q.parking++
	q.pull.unsure++
	q.sawBytes(m.bytes)
	park := Park{Message: m, To: q, behind: behind}
	if behind != nil {
		park.releases = behind.meter.count
	}
	s.effects.Parks = append(s.effects.Parks, park)
}

func (q *Queue) sawBytes(bytes int) {
	if q.typicalBytes == 0 {
		q.typicalBytes = bytes
	}
	q.typicalBytes += (bytes - q.typicalBytes) / 8
}

// giveBack returns all that is loaded, and remembers what is next.
func (s *Scheduler) giveBack(q *Queue) {
	if len(q.loaded) == 0 || q.pull.running {
		return
	}
	if q.ID.Kind != StackQueue {
		q.next = q.loaded[0].outline()
	} else if q.stored == 0 {
		q.next = q.loaded[len(q.loaded)-1].outline()
	}
	q.frontJoined = q.loaded[0].Joined
	for _, m := range q.loaded {
		m.waiting = false
	}
	s.effects.Returns = append(s.effects.Returns, q.loaded...)
	q.stored += len(q.loaded)
	q.returned += len(q.loaded)
	q.loaded, q.pull.wanted = nil, 0
}

// detachIfDrained ends a queue's use once every publish to it is confirmed and
// every message from it is settled: deleting it any sooner would destroy them.
func (s *Scheduler) detachIfDrained(q *Queue) bool {
	if q.stored+q.parking+q.out > 0 || q.pull.running {
		return false
	}
	q.user, q.idleSince, q.next, q.sealed, q.purging, q.returned = nil, s.now, nil, false, false, 0
	s.wake(&q.task)
	return true
}

func (q *Queue) step(s *Scheduler) Time {
	if q.user != nil || q.state != ready {
		return Never
	}
	if at := q.idleSince.Add(linger); at > s.now {
		return at
	}
	q.state = deleting
	s.effects.Deletes = append(s.effects.Deletes, q)
	return Never
}
