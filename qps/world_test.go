package qps

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const epoch = Time(1_800_000_000 * time.Second)

// letter is a message as the simulated world keeps it.
type letter struct {
	id      int
	spec    Spec
	bytes   int
	ttl     time.Duration
	sent    Time
	joined  Time
	expires Time
	entered Time
	// out is true while it is unacknowledged.
	out   bool
	taken Time
	home  *[]*letter
}

func (l *letter) Bytes() int { return l.bytes }

type delivery struct {
	at      Time
	letters []*letter
}

// world runs a scheduler in simulated time, doing what its effects ask after
// random delays, and with timers that fire late.
type world struct {
	t      require.TestingT
	random *rand.Rand
	tuning Tuning
	s      *Scheduler
	now    Time
	// lateness bounds how late a timer is, and latency how slow the broker is.
	lateness, latency time.Duration
	// declareTime, if set, is how long each key's queue takes to make, one at a time.
	declareTime  time.Duration
	lastDeclared Time
	// checkTime is how long any other queue takes to make, or to be found sound.
	checkTime time.Duration
	// readTime is how long each message takes to come from ingress.
	readTime time.Duration
	nextRead Time
	// refuses and stalledUntil make the destination misbehave.
	refuses      func(*letter) bool
	stalledUntil Time

	// script outlives a crash; answers do not.
	script, answers ranking[Time, func()]
	serial          uint64
	lastParked      Time
	lastPublished   Time
	fenced          []Park

	ingress  []*letter
	unread   int
	queues   map[QueueID]*[]*letter
	debts    []Debt
	controls []Control
	// ready is the destination's length. If working, it falls after each count.
	ready   int
	working bool

	sent       []*letter
	deliveries []delivery
	dropped    map[int]DropReason
	declared   int
	parks      int
	mostReady  int
	mostBytes  int
	// mostAdopted is the most overflows of one priority that an owner has taken over.
	mostAdopted int
}

func newWorld(t require.TestingT, seed uint64, tuning Tuning) *world {
	return &world{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), tuning: tuning, s: New(tuning, epoch, epoch), now: epoch,
		lateness: 2 * time.Millisecond, latency: time.Millisecond,
		queues: map[QueueID]*[]*letter{}, dropped: map[int]DropReason{},
	}
}

// cramped reaches every hand-over with a few messages.
func cramped() Tuning {
	return Tuning{MaxWait: 2 * time.Second, LongLine: 8, Crowd: 4, Throng: 12, SpillBytes: 40_000, IngressBytes: 80_000, PulledBytes: 200_000}
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func (w *world) schedule(on *ranking[Time, func()], at Time, f func()) {
	w.serial++
	on.put(&entry[Time, func()]{value: f, rank: at, serial: w.serial})
}

// at runs f that long after the epoch.
func (w *world) at(d time.Duration, f func()) { w.schedule(&w.script, epoch.Add(d), f) }

func (w *world) soon(f func()) { w.schedule(&w.answers, w.now.Add(w.upTo(w.latency)), f) }

// send publishes count messages at a time, and returns the last.
func (w *world) send(at time.Duration, count int, priority uint8, headers amqp.Table) (last *letter) {
	spec, err := header.Read(headers, nil, priority, "work")
	require.NoError(w.t, err)
	for range count {
		l := &letter{spec: spec, bytes: 1000, home: &w.ingress}
		w.at(at, func() {
			l.id, l.sent = len(w.sent), w.now
			w.sent, w.ingress = append(w.sent, l), append(w.ingress, l)
		})
		last = l
	}
	return last
}

// crash replaces the owner as the service does: all that was unacknowledged is
// requeued, and the new one waits for small debts to settle.
func (w *world) crash() {
	w.answers, w.fenced, w.unread, w.lastDeclared = nil, nil, 0, 0
	w.now = w.now.Add(Settling)
	w.s = New(w.tuning, w.now, w.now)
	w.s.Restore(w.debts, w.controls)
	for _, l := range w.ingress {
		l.out = false
	}
	ids := slices.SortedFunc(maps.Keys(w.queues), func(a, b QueueID) int {
		return slices.Compare(append([]rune(a.Name), rune(a.Kind), rune(a.Priority), rune(a.Index)), append([]rune(b.Name), rune(b.Kind), rune(b.Priority), rune(b.Index)))
	})
	overflows := map[int]int{}
	for _, id := range ids {
		for _, l := range *w.queues[id] {
			l.out = false
		}
		hint := w.random.IntN(2*len(*w.queues[id]) + 1)
		if id.Kind == LockOverflow || id.Kind == SharedOverflow {
			// New messages pass an overflow that is taken for empty.
			hint = max(hint, min(len(*w.queues[id]), 1))
			overflows[id.Priority]++
			w.mostAdopted = max(w.mostAdopted, overflows[id.Priority])
		}
		w.s.Adopt(id, hint)
	}
}

// run goes on until nothing is left to happen, and checks that nothing is left behind.
func (w *world) run() {
	for turns := 0; ; turns++ {
		if turns > 10_000+200*len(w.sent) {
			require.Fail(w.t, "the scheduler spins", w.describe())
		}
		next := w.s.Next()
		if next > w.now {
			next = next.Add(w.upTo(w.lateness))
		}
		for _, events := range []ranking[Time, func()]{w.script, w.answers} {
			if len(events) > 0 {
				next = min(next, events[0].rank)
			}
		}
		if w.mayRead() {
			next = min(next, w.nextRead)
		}
		if next == Never {
			break
		}
		w.now = max(w.now, next)
		w.turn()
	}
	require.Empty(w.t, w.ingress, "left in ingress")
	require.Empty(w.t, w.queues, "queues left")
	s := w.s
	require.Zero(w.t, len(s.keys)+len(s.limits)+len(s.parties)+len(s.queues)+len(s.gauges)+len(s.overflowed.keys)+s.overflowed.count+s.declaring+s.ledger.count, "state left")
	require.Equal(w.t, [4]int{}, [4]int{s.ingressBytes, s.pulledBytes, s.backBytes, s.soon})
}

func (w *world) mayRead() bool { return w.unread < len(w.ingress) && w.s.HasRoom() && w.s.MayArrive() }

func (w *world) turn() {
	for _, events := range []*ranking[Time, func()]{&w.answers, &w.script} {
		for len(*events) > 0 && (*events)[0].rank <= w.now {
			e := (*events)[0]
			events.remove(e)
			w.s.SetTime(w.now)
			e.value()
		}
	}
	w.s.SetTime(w.now)
	for ; w.mayRead() && w.nextRead <= w.now; w.unread++ {
		l := w.ingress[w.unread]
		w.nextRead = w.now.Add(w.readTime)
		if l.joined = w.now.Add(l.spec.Delay); l.ttl > 0 {
			l.expires = w.now.Add(l.ttl)
		}
		w.s.Arrive(w.hand(l))
	}
	w.carryOut(w.s.Advance())
	w.mostBytes = max(w.mostBytes, w.s.ingressBytes+w.s.pulledBytes)
}

func (w *world) hand(l *letter) *Message {
	l.out, l.taken = true, w.now
	return &Message{Spec: l.spec, Parcel: l, Joined: l.joined, Expires: l.expires, Entered: l.entered}
}

func letterOf(m *Message) *letter {
	l, _ := m.Parcel.(*letter)
	return l
}

func (w *world) settle(m *Message, keep bool) {
	l := letterOf(m)
	if !l.out {
		require.Fail(w.t, "settled twice")
	}
	if w.now.Sub(l.taken) > 30*time.Second {
		require.Fail(w.t, "unacknowledged for too long")
	}
	if l.out = false; !keep {
		i := slices.Index(*l.home, l)
		if *l.home = slices.Delete(*l.home, i, i+1); l.home == &w.ingress {
			w.unread--
		}
	}
	w.s.Settled(m)
}

func (w *world) carryOut(e *Effects) {
	w.debts, w.controls = append(w.debts, e.Debts...), append(w.controls, e.Controls...)
	for _, r := range e.Releases {
		w.release(r)
	}
	for _, park := range e.Parks {
		if park.To.state != ready {
			require.Fail(w.t, "parked in a queue that is not declared")
		}
	}
	for w.fenced = append(w.fenced, e.Parks...); len(w.fenced) > 0 && !w.fenced[0].Fenced(); w.fenced = w.fenced[1:] {
		w.park(w.fenced[0])
	}
	for _, m := range e.Returns {
		w.settle(m, true)
	}
	for _, d := range e.Drops {
		w.dropped[letterOf(d.Message).id] = d.Why
		w.settle(d.Message, false)
	}
	for _, pull := range e.Pulls {
		w.soon(func() { w.pull(pull) })
	}
	for _, q := range e.Declares {
		if w.queues[q.ID] == nil {
			w.declared++
			w.queues[q.ID] = &[]*letter{}
		}
		at := w.now.Add(w.upTo(w.latency))
		if q.ID.Kind != LineQueue {
			at = at.Add(w.checkTime)
		} else if w.declareTime > 0 {
			w.lastDeclared = max(w.lastDeclared, w.now).Add(w.declareTime)
			at = w.lastDeclared
		}
		w.schedule(&w.answers, at, func() { w.s.Declared(q) })
	}
	for _, q := range e.Deletes {
		require.Empty(w.t, *w.queues[q.ID], "deleted with messages in it")
		delete(w.queues, q.ID)
		w.soon(func() { w.s.Deleted(q) })
	}
	for _, name := range e.Probes {
		ready := w.ready
		w.soon(func() { w.s.Probed(name, ready) })
		if w.working {
			w.ready = w.random.IntN(ready + 1)
		}
	}
}

func (w *world) release(r *Release) {
	var taken []*letter
	var refused []*Message
	for _, m := range r.Messages {
		if w.refuses != nil && w.refuses(letterOf(m)) {
			refused = append(refused, m)
		} else {
			taken = append(taken, letterOf(m))
		}
	}
	arrives := max(w.now, w.stalledUntil)
	if len(taken) > 0 {
		w.deliveries = append(w.deliveries, delivery{arrives, taken})
		w.ready += len(taken)
		w.mostReady = max(w.mostReady, w.ready)
	}
	w.lastPublished = max(w.lastPublished, arrives.Add(w.upTo(w.latency)))
	w.schedule(&w.answers, w.lastPublished, func() {
		for _, m := range r.Messages {
			if !slices.Contains(refused, m) {
				w.settle(m, false)
			}
		}
		w.s.Confirmed(r, refused)
	})
}

func (w *world) park(p Park) {
	m := p.Message
	w.parks++
	w.lastParked = max(w.lastParked, w.now.Add(w.upTo(w.latency)))
	w.schedule(&w.answers, w.lastParked, func() {
		parked := *letterOf(m)
		parked.out, parked.entered, parked.home = false, m.Entered, w.queues[p.To.ID]
		require.NotNil(w.t, parked.home, "parked in a queue that does not exist")
		*parked.home = append(*parked.home, &parked)
	})
	// A crash may come between the two.
	w.schedule(&w.answers, w.lastParked.Add(w.latency/2), func() {
		w.s.Parked(p.To)
		if w.tuning.Quorum {
			w.s.Freed(m)
		}
		w.settle(m, false)
	})
}

func (w *world) pull(pull Pull) {
	queue := w.queues[pull.From.ID]
	var messages []*Message
	left := 0
	*queue = slices.DeleteFunc(*queue, func(l *letter) bool {
		switch {
		case l.out:
		case pull.Discard:
			w.dropped[l.id] = Purged
			return true
		case len(messages) < pull.Count:
			messages = append(messages, w.hand(l))
		default:
			left++
		}
		return false
	})
	w.soon(func() { w.s.Pulled(pull.From, messages, left) })
}

// describe says what the scheduler is busy with.
func (w *world) describe() string {
	text := fmt.Sprintf("at %v, with %d answers to come and %d delivered", w.now.Sub(epoch), len(w.answers), len(w.deliveries))
	for _, timer := range w.s.timers[:min(3, len(w.s.timers))] {
		text += fmt.Sprintf("; %T in %v", timer.value.owner, timer.rank.Sub(w.now))
	}
	return text
}
