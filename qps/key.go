package qps

import (
	"slices"
	"time"
)

// Bounds on one key's unconfirmed releases, so that a destination that does
// not answer cannot fill the memory.
const (
	maxKeyUnconfirmed      = 4096
	maxKeyUnconfirmedBytes = 16 << 20
)

// key is all that waits under one qps-key. It is forgotten when idle.
type key struct {
	task
	name string
	own  *limit
	// lines are by falling priority.
	lines []*line
	bid   bid

	// due is about when the next release will be; Never if that is unknown.
	due     Time
	waitsOn Wait
	// notBefore puts off releases after a refusal or a change of owner.
	notBefore Time
	backoff   time.Duration

	party *party
	// place ranks it in its party.
	place entry[float64, *key]
	// called is true once its turn in the party is near.
	called bool
	// gauge is the destination in whose list it waits.
	gauge *gauge

	// unconfirmed counts released messages, and awaitingState the releases
	// among them that wait for a debt to be stored.
	unconfirmed, unconfirmedBytes, awaitingState int
	meter                                        meter
	// wanted is how many messages were last worth loading.
	wanted int
	// peek messages are kept loaded until peekUntil.
	peek      int
	peekUntil Time
}

func (s *Scheduler) key(name string) *key {
	k := s.keys[name]
	if k == nil {
		k = &key{name: name, own: s.limit(limitID{name: name})}
		k.owner = k
		s.keys[name] = k
	}
	return k
}

func (k *key) line(priority int, lifo bool) *line {
	i := 0
	for ; i < len(k.lines) && k.lines[i].priority >= priority; i++ {
		if l := k.lines[i]; l.priority == priority && l.lifo == lifo {
			return l
		}
	}
	l := &line{key: k, priority: priority, lifo: lifo}
	k.lines = slices.Insert(k.lines, i, l)
	return l
}

// lineFor picks a message's line. The order is that of whatever waits already.
func (k *key) lineFor(m *Message) *line {
	lifo := m.LIFO
	for _, l := range k.lines {
		if l.priority != RetryPriority && l.len() > 0 {
			lifo = l.lifo
			break
		}
	}
	return k.line(m.Priority, lifo && !m.paid())
}

func (k *key) len() (n int) {
	for _, l := range k.lines {
		n += l.len()
	}
	return n
}

// firstLine is where the next release comes from.
func (k *key) firstLine() *line {
	for _, l := range k.lines {
		if l.len() > 0 {
			return l
		}
	}
	return nil
}

func (k *key) step(s *Scheduler) Time {
	next := s.offer(k)
	if k.party != nil && k.party.first() == k {
		s.wake(&k.party.task)
	}
	next = min(next, s.load(k))
	for _, l := range k.lines {
		next = min(next, s.spill(l))
		s.detachDrained(l)
	}
	k.lines = slices.DeleteFunc(k.lines, func(l *line) bool { return len(l.back) == 0 && len(l.queues) == 0 })
	if len(k.lines) > 0 || k.unconfirmed > 0 {
		return next
	}
	k.ended = true
	delete(s.keys, k.name)
	s.letGo(k.own)
	return Never
}

// offer releases what a key may release by itself, or puts it in its party.
func (s *Scheduler) offer(k *key) Time {
	for {
		if at := s.ownWait(k); at > s.now {
			s.leaveParty(k)
			return at
		}
		if k.bid.inCommon(k) {
			s.joinParty(k)
			return Never
		}
		s.leaveParty(k)
		batch := s.gather(k)
		if batch == nil {
			return Never
		}
		// The batch may cost more than its first message did.
		if s.ownWait(k) <= s.now {
			s.release(k, batch, s.ownNeeds(k))
		}
	}
}

// ownWait is when a key could release if it had no limit in common with
// others. It brings the bid up to date, and notes what the key waits on.
func (s *Scheduler) ownWait(k *key) Time {
	k.due, k.waitsOn = s.now, WaitsOnBroker
	wait := func(until Time, on Wait) {
		if until > k.due {
			k.due, k.waitsOn = until, on
		}
	}
	l, head := s.head(k)
	steering := s.controls.of(k.own.id)
	wait(steering.HeldUntil, WaitsOnHold)
	wait(steering.PausedUntil, WaitsOnPause)
	if head == nil {
		// Whatever is next has to be loaded to be known.
		return Never
	}
	k.bid.begin(head)
	wait(k.notBefore, WaitsOnDestination)

	if l.priority == RetryPriority {
		wait(s.commonResume(head), WaitsOnHold)
	} else {
		// A restart begins a batch's timeout again.
		waited := s.now.Sub(max(min(head.Joined, k.oldest()), s.started))
		wait(s.now.Add(head.batchPolicy().Wait(k.len(), waited)), WaitsOnBatch)
		for _, n := range s.ownNeeds(k) {
			wait(n.affordable(), WaitsOnOwnLimit)
			if k.due <= s.now && n.stalled() {
				return s.now.Add(stallRetry)
			}
		}
	}
	switch {
	case k.due > s.now:
		return k.due
	case k.unconfirmed >= maxKeyUnconfirmed || k.unconfirmedBytes >= maxKeyUnconfirmedBytes:
		return Never
	case k.backoff > 0 && k.unconfirmed > 0:
		// One release at a time, until the destination takes them again.
		return Never
	case len(s.silence.routes) > 0 && s.silence.routes[head.Route] > 0:
		k.waitsOn = WaitsOnDestination
		return s.now.Add(stall)
	case s.destinationFull(k, head):
		k.waitsOn = WaitsOnDestination
		return Never
	}
	return s.now
}

// head is a key's next message, or its outline if it is not in memory. It is
// nil if there is none, or nothing is known of it.
func (s *Scheduler) head(k *key) (*line, *Message) {
	for {
		l := k.firstLine()
		if l == nil {
			return nil, nil
		}
		head := l.head()
		if head == nil || !head.expired(s.now) {
			return l, head
		}
		s.drop(s.pop(l), Expired)
	}
}

// commonResume is when to look again at a paid message whose lock or shared
// limit is held. It joins no party, so the end of the hold does not wake it.
func (s *Scheduler) commonResume(m *Message) Time {
	resumes := s.controls.of(limitID{name: m.Own.Name}).resumes()
	for _, c := range m.Shared {
		resumes = max(resumes, s.controls.of(limitID{c.Name, true}).resumes())
	}
	return min(resumes, s.now.Add(time.Second))
}
