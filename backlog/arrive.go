package backlog

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// How long a delivery may stay unacknowledged while its message waits, and while it is in flight.
const parkWaitingAfter, parkInFlightAfter = 100 * time.Millisecond, 400 * time.Millisecond

// maxInFlight stops arrivals when very many destinations are slow to answer.
const maxInFlight = 30_000

// arrivals are the messages that have no entry yet, oldest first. Some may be gone, or parked since.
type arrivals struct {
	all, waiting []*message
	// lastDue keeps the due times of delayed messages apart.
	lastDue qps.Time
	// head is scratch space.
	head []byte
}

// Accepting reports whether Arrive may be called.
func (b *Backlog) Accepting() bool {
	return !b.stopping && b.cache.inFlight < maxInFlight && (b.recovery == nil || b.recovery.accepting)
}

// Arrive takes a message, whose receipt comes back in Effects.Done once it is
// safe without its delivery. With no Joined, its x-delay starts now, and its
// time to live, if that is not negative, after that.
func (b *Backlog) Arrive(content Content, receipt Receipt, timeToLive time.Duration) {
	request := content.Request()
	if request.Joined == 0 {
		if request.Joined = b.now; request.Delay > 0 {
			b.arrivals.lastDue = max(b.arrivals.lastDue+1, b.now)
			request.Joined = b.arrivals.lastDue.Add(request.Delay)
		}
		if timeToLive >= 0 {
			request.Expires = request.Joined.Add(timeToLive)
		}
	}
	m := b.newMessage(content)
	m.receipt = receipt
	if id := b.rowFor(m.Key); request.Delay > 0 {
		b.delay(id, m)
	} else {
		b.join(id, m)
	}
}

func (b *Backlog) newMessage(content Content) *message {
	r := content.Request()
	return &message{
		Entry:   Entry{ID: b.nextID(), Key: r.Key, Joined: r.Joined, Expires: r.Expires},
		content: content, bytes: r.Bytes, unsaved: true, arrived: b.now,
	}
}

func (b *Backlog) rowFor(key string) rowID {
	id, added := b.table.findOrAdd(key)
	if added && b.recovery != nil && b.recovery.mayHold(key) {
		b.table.row(id).flags |= inherited
	}
	return id
}

// unready reports whether older messages of a key, or for lifo newer ones, may be yet to be found.
func (b *Backlog) unready(r *row) bool {
	return b.recovery != nil && r.flags&inherited != 0 || r.flags&cutOff != 0 || b.store.Importing && isLIFO(r.first)
}

// enlist gives an entry the next serial of its line. The order is that of whatever waits already.
func (b *Backlog) enlist(id rowID, e *Entry, priority int, lifo bool) {
	s, since := b.table.serials(id), uint64(0)
	if len(s) > 0 {
		lifo = isLIFO(s[0].first)
	}
	if b.recovery != nil || b.table.row(id).flags&cutOff != 0 {
		// The serials after an earlier owner's may be taken by entries that are yet to be found.
		since = b.firstID
	}
	if k := b.keyAt(id); k != nil && k.refused {
		since, k.refused = e.ID, false
	}
	e.Serial = s.next(lineOf(priority, lifo), since, e.ID)
	b.table.add(id, run{e.Serial, e.Serial + 1}, e.Joined)
}

// join puts a new message in its line.
func (b *Backlog) join(id rowID, m *message) {
	r, request := b.table.row(id), m.content.Request()
	b.enlist(id, &m.Entry, request.Priority, request.LIFO)
	if q := b.keyQueues.byKey[m.Key]; q != nil {
		q.lastArrival = b.now
	}
	filled := b.standing(id).Filled(int(r.count))
	if r.flags&open == 0 && (b.unready(r) || b.isDistant(id, m) && !filled) {
		b.park(id, m)
		b.forget(m)
		b.survey.soon(b.now)
		return
	}
	k := b.openKey(id, m.Key)
	k.unparked = append(k.unparked, m)
	if b.load(k, m); filled && !k.atHand(1) {
		b.scheduler.Reset(nil, k.limiter)
	}
	if b.scheduler.Wake(k.limiter); !b.unready(r) {
		b.scheduler.Advance()
	}
	switch {
	case m.state != waiting:
		b.arrivals.all = append(b.arrivals.all, m)
	case !b.unready(r) && b.wants(k, b.outlookOf(id, &m.Entry, m.bytes), m.bytes, horizon):
		b.arrivals.all, b.arrivals.waiting = append(b.arrivals.all, m), append(b.arrivals.waiting, m)
	default:
		b.parkKey(k)
		b.evict(m)
	}
}

// isDistant reports whether a closed key's new message can be parked without the scheduler seeing it.
func (b *Backlog) isDistant(id rowID, m *message) bool {
	if b.table.row(id).count == 1 {
		return false
	}
	o := b.outlookOf(id, &m.Entry, m.bytes)
	return o.ahead > 0 && !b.wants(nil, o, m.bytes, horizon)
}

// parkKey parks all of a key's arrivals, those in flight too. After a crash, what
// was parked goes before what comes again from ingress, so it must be the older.
func (b *Backlog) parkKey(k *key) {
	for _, m := range k.unparked {
		if m.state != gone {
			b.park(k.id, m)
		}
	}
	k.unparked = emptied(k.unparked)
}

func (b *Backlog) park(id rowID, m *message) {
	e := b.entryOf(m)
	e.Wake = max(b.now, m.Joined)
	w := b.put(&b.store.tiers[arrivalTier].queue, id, &e)
	w.unsaved = append(w.unsaved, m)
	m.page, m.stale, b.cache.parked[m.ID] = w.page, false, m
	b.effects.Parked++
}

// entryOf lasts until the next call.
func (b *Backlog) entryOf(m *message) Entry {
	e := m.Entry
	if m.content != nil {
		e.Payload = m.content.Encode(b.arrivals.head[:0])
		b.arrivals.head = e.Head
	}
	return e
}

// saved lets go of where a message came from.
func (b *Backlog) saved(m *message) {
	switch {
	case !m.unsaved:
	case m.origin != nil:
		b.settle(m.origin)
	default:
		b.effects.Done = append(b.effects.Done, m.receipt)
	}
	m.unsaved, m.origin = false, nil
}

// parkArrivals parks those that have held up their deliveries for long enough.
func (b *Backlog) parkArrivals() qps.Time {
	// Deliveries are acknowledged in order, so one that waits takes up the prefetch for all after it.
	holdsUp := func(m *message) bool { return b.lastID-m.ID >= uint64(b.store.Prefetch/2) }
	next := b.parkFront(&b.arrivals.waiting, parkWaitingAfter, holdsUp, func(m *message) bool { return m.state == inFlight })
	never := func(*message) bool { return false }
	return min(next, b.parkFront(&b.arrivals.all, parkInFlightAfter, never, never))
}

func (b *Backlog) parkFront(list *[]*message, after time.Duration, urgent, passed func(*message) bool) qps.Time {
	for ; len(*list) > 0; (*list)[0], *list = nil, (*list)[1:] {
		switch m := (*list)[0]; {
		case m.state == gone || m.page != nil || passed(m):
		case m.arrived.Add(after) > b.now && !urgent(m) && !b.stopping:
			return m.arrived.Add(after)
		case m.state == delayed:
			b.park(b.table.find(m.Key), m)
		default:
			b.parkKey(m.key)
		}
	}
	return qps.Never
}
