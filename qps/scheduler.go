package qps

import "time"

// Settling is the largest debt that is never stored. A new owner waits this
// long after the old one's last possible release.
const Settling = time.Second

// Tuning sets when messages leave memory. Tests shrink it to reach every path.
type Tuning struct {
	// MaxWait is how long a message stays in memory, unacknowledged.
	MaxWait time.Duration
	// LongLine is the size of a lifo segment, and of a backlog whose new
	// messages never wait in memory.
	LongLine int
	// Crowd is how many keys behind one limit share an overflow queue in place
	// of getting one each; at Throng they do so without waiting for MaxWait.
	Crowd, Throng int
	// SpillBytes of waiting messages make the longest lines spill.
	SpillBytes int
	// PulledBytes bounds unsettled messages from lines' queues, and IngressBytes all others.
	IngressBytes, PulledBytes int
	// Quorum queues put returned messages behind those returned earlier.
	Quorum bool
}

// DefaultTuning keeps the process within 256 MiB.
func DefaultTuning() Tuning {
	return Tuning{
		MaxWait: 10 * time.Second, LongLine: 1000, Crowd: 256, Throng: 8000,
		SpillBytes: 56 << 20, IngressBytes: 72 << 20, PulledBytes: 32 << 20,
	}
}

// Scheduler holds all that waits. It is for one goroutine.
type Scheduler struct {
	agenda
	tuning     Tuning
	started    Time
	now        Time
	effects    Effects
	spare      Effects
	keys       map[string]*key
	limits     map[limitID]*limit
	parties    map[uint64]*party
	queues     map[QueueID]*Queue
	gauges     map[string]*gauge
	rungs      [rungCount]rung
	controls   controls
	ledger     ledger
	overflowed overflowed
	pulls      pullQueue
	relief     relief
	silence    silence
	anteroom   *anteroom
	// declaring counts queues that have been asked for and not yet made.
	declaring int

	// ingressBytes and pulledBytes count from arrival until Settled; the second
	// includes pulls under way. backBytes counts what has never left memory.
	ingressBytes, pulledBytes, backBytes int
	// soon counts delayed messages that wait out the rest in memory.
	soon int
	// needs and batch are scratch space.
	needs []need
	batch []*Message
}

// New makes a scheduler whose releases may begin at start. Give it the stored state with Restore, and the
// existing queues with Adopt, before any message.
func New(tuning Tuning, now, start Time) *Scheduler {
	s := &Scheduler{
		tuning: tuning, started: start, now: now,
		keys: map[string]*key{}, limits: map[limitID]*limit{}, parties: map[uint64]*party{},
		queues: map[QueueID]*Queue{}, gauges: map[string]*gauge{},
		controls:   controls{byFoldedName: map[string][]*control{}},
		silence:    silence{routes: map[Route]int{}},
		overflowed: overflowed{keys: map[uint64]diverted{}},
	}
	for i := range s.rungs {
		s.rungs[i].index, s.rungs[i].owner = i, &s.rungs[i]
	}
	s.ledger.owner, s.relief.owner, s.silence.owner = &s.ledger, &s.relief, &s.silence
	return s
}

// SetTime gives the time of the events that follow. It never goes back.
func (s *Scheduler) SetTime(now Time) { s.now = now }

// Advance does all that is due. The caller must be allowed to release.
func (s *Scheduler) Advance() *Effects {
	s.run()
	s.startPulls()
	s.spare.reset()
	s.effects, s.spare = s.spare, s.effects
	return &s.spare
}

// Next is when Advance should be called if no event comes first.
func (s *Scheduler) Next() Time {
	switch _, mayPull := s.nextPulls(); {
	case len(s.woken) > 0 || mayPull:
		return s.now
	case len(s.timers) == 0:
		return Never
	}
	return s.timers[0].rank
}

// HasRoom reports whether more may be read from ingress.
func (s *Scheduler) HasRoom() bool { return s.ingressBytes < s.tuning.IngressBytes }

// Arrive takes a message from ingress.
func (s *Scheduler) Arrive(m *Message) {
	s.take(m, nil)
	s.dispatch(m)
}

func (s *Scheduler) take(m *Message, from *Queue) {
	m.from, m.taken, m.serial, m.bytes, m.waiting = from, s.now, s.nextSerial(), m.Parcel.Bytes(), true
	*s.budget(m) += m.bytes
	if from != nil {
		from.out++
	}
}

func (s *Scheduler) budget(m *Message) *int {
	if m.from != nil && m.from.ID.ofLine() {
		return &s.pulledBytes
	}
	return &s.ingressBytes
}

// Freed reports that a message takes no more memory, although it is not settled.
func (s *Scheduler) Freed(m *Message) {
	*s.budget(m) -= m.bytes
	m.bytes = 0
}

// Settled reports that a message has been acknowledged or returned.
func (s *Scheduler) Settled(m *Message) {
	*s.budget(m) -= m.bytes
	if q := m.from; q != nil {
		if q.out--; q.out == 0 {
			s.queueChanged(q)
		}
	}
}

func (s *Scheduler) drop(m *Message, why DropReason) {
	m.waiting = false
	s.effects.Drops = append(s.effects.Drops, Drop{m, why})
}

// Adopt takes over a queue that an earlier owner left. Its length is a hint.
// One that seems empty may only be out of order, so it is declared before use.
func (s *Scheduler) Adopt(id QueueID, messages int) *Queue {
	q := s.newQueue(id)
	q.state, q.stored, q.guessed, q.sealed = ready, max(messages, 1), true, true
	if messages == 0 {
		s.declare(q)
	}
	switch id.Kind {
	case LineQueue, StackQueue:
		k := s.key(id.Name)
		k.line(id.Priority, id.Kind == StackQueue).attach(q)
		if id.Kind == StackQueue {
			// The top of the stack may still be in ingress.
			k.notBefore = s.started.Add(Settling)
		}
	case LockOverflow, SharedOverflow:
		// What arrives while it is in doubt waits in memory, and must then move in.
		s.newOverflow(s.limit(limitID{id.Name, id.Kind == SharedOverflow}), q).opening = messages == 0
	case Anteroom:
		s.newAnteroom(q).inherited = true
	case DelayRung:
		s.rungs[min(id.Index, rungCount-1)].adopt(q, s.now)
	}
	s.queueChanged(q)
	return q
}
