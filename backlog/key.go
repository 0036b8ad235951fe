package backlog

import (
	"cmp"
	"slices"
	"sort"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

type messageState uint8

const (
	// gone messages have been settled or evicted.
	gone messageState = iota
	waiting
	delayed
	inFlight
)

// message is one that is in memory.
type message struct {
	// Entry has a payload only until the content is made of it.
	Entry
	content Content
	state   messageState
	key     *key
	bytes   int

	// page has its entry; nil until it is parked. If stale, the entry must be written anew.
	page  *page
	stale bool
	// While unsaved, it must not be let go of where it came from: a delivery, or
	// the entry that it had during its x-delay.
	unsaved bool
	receipt Receipt
	origin  *message
	// arrived is when it came into memory.
	arrived qps.Time
	timer   *heap.Item[qps.Time, *message]
}

// key is one with a message in memory. It is the scheduler's qps.Line.
type key struct {
	b       *Backlog
	id      rowID
	row     *row
	limiter *qps.Key
	// loaded are its waiting messages that are in memory, by serial.
	loaded []*message
	bytes  int
	// unparked have arrived and have no entry, oldest first. Some may be gone.
	unparked []*message
	inFlight int
	// refused is true if the serial after its last may belong to a message in flight.
	refused bool
	touched bool
}

// Release is a message or a batch that may go.
type Release struct {
	*qps.Release
	messages []*message
	one      [1]*message
}

// Len is how many messages it has.
func (r *Release) Len() int { return len(r.messages) }

// Content is one of its messages, in order.
func (r *Release) Content(i int) Content { return r.messages[i].content }

func (b *Backlog) openKey(id rowID, name string) *key {
	k := b.keyAt(id)
	if k == nil {
		k = &key{b: b, id: id, row: b.table.row(id)}
		k.limiter = b.scheduler.Open(name, k, k.row.standing)
		k.row.flags |= open
		b.keys[id] = k
	}
	return k
}

// keyAt is nil unless the row is open.
func (b *Backlog) keyAt(id rowID) *key {
	if b.table.row(id).flags&open == 0 {
		return nil
	}
	return b.keys[id]
}

func (b *Backlog) standing(id rowID) qps.Standing {
	if k := b.keyAt(id); k != nil {
		return k.limiter.Standing()
	}
	return b.table.row(id).standing
}

func (b *Backlog) touch(k *key) {
	if !k.touched {
		k.touched, b.touched = true, append(b.touched, k)
	}
}

// lineChanged is for any change in a row that the scheduler did not make itself.
func (b *Backlog) lineChanged(id rowID) {
	if k := b.keyAt(id); k != nil {
		b.scheduler.Wake(k.limiter)
		b.touch(k)
		return
	}
	r := b.table.row(id)
	if r.count == 0 {
		b.scheduler.Abandon(r.standing)
		r.standing = qps.Standing{}
	}
	if r.count+r.delayed == 0 && r.flags&cutOff == 0 {
		b.table.remove(id)
	}
	b.survey.soon(b.now)
}

// reviewKeys closes the keys that have nothing left in memory, and fetches what the others lack.
func (b *Backlog) reviewKeys() {
	for _, k := range b.touched {
		k.touched = false
		for len(k.unparked) > 0 && k.unparked[0].state == gone {
			k.unparked[0], k.unparked = nil, k.unparked[1:]
		}
		if int(k.row.count) > len(k.loaded) {
			b.survey.at = min(b.survey.at, b.fetch(k.id))
		}
		if len(k.loaded)+k.inFlight > 0 {
			continue
		}
		k.row.standing, k.row.flags = b.scheduler.Close(k.limiter), k.row.flags&^open
		if delete(b.keys, k.id); b.cache.overdrawn == k {
			b.cache.overdrawn = nil
		}
		b.lineChanged(k.id)
	}
	b.touched = emptied(b.touched)
}

// Len implements qps.Line.
func (k *key) Len() int { return int(k.row.count) }

// Oldest implements qps.Line.
func (k *key) Oldest() qps.Time { return k.row.oldest }

// atHand reports whether the first n messages are all in memory.
func (k *key) atHand(n int) bool {
	if n == 0 || k == nil || n > len(k.loaded) {
		return n == 0
	}
	return len(k.loaded) == k.Len() || k.loaded[n-1].Serial == k.b.table.serials(k.id).nth(n-1)
}

// countAtHand is how many of the first messages are in memory.
func (k *key) countAtHand() int {
	if k == nil {
		return 0
	}
	return sort.Search(len(k.loaded), func(i int) bool { return !k.atHand(i + 1) })
}

// At implements qps.Line. A message is decoded only once the scheduler looks at it.
func (k *key) At(i int) *qps.Message {
	if !k.atHand(i + 1) {
		return nil
	}
	m := k.loaded[i]
	if i == 0 && k.row.flags&scattered == 0 && !isLIFO(m.Serial) {
		k.row.oldest = m.Joined
	}
	return k.b.contentOf(m).Request()
}

func (b *Backlog) contentOf(m *message) Content {
	if m.content == nil {
		entry := m.Entry
		m.content, m.Payload = b.open(&entry), Payload{}
	}
	return m.content
}

// Take implements qps.Line.
func (k *key) Take(n int, release *qps.Release) {
	b, r := k.b, &Release{Release: release}
	r.messages = append(r.one[:0], k.loaded[:n]...)
	for _, m := range r.messages {
		b.unload(m)
		b.table.take(k.id, run{m.Serial, m.Serial + 1})
		m.state = inFlight
	}
	k.inFlight += n
	b.cache.inFlight += n
	if len(k.loaded) == k.Len() && 0 < k.Len() && k.Len() <= max(n, 16) {
		// A batch's timeout runs from this, whatever the order.
		k.row.oldest = slices.MinFunc(k.loaded, func(a, b *message) int { return cmp.Compare(a.Joined, b.Joined) }).Joined
	}
	if b.cache.overdrawn == k {
		b.cache.overdrawn = nil
	}
	b.effects.Releases = append(b.effects.Releases, r)
}

// Expire implements qps.Line.
func (k *key) Expire(i int) {
	k.b.effects.Expired++
	k.b.discard(k.loaded[i])
}

// discard drops a waiting message.
func (b *Backlog) discard(m *message) {
	b.unload(m)
	b.table.take(m.key.id, run{m.Serial, m.Serial + 1})
	b.settle(m)
}

func (k *key) index(serial uint64) int {
	at, _ := slices.BinarySearchFunc(k.loaded, serial, func(m *message, serial uint64) int { return cmp.Compare(m.Serial, serial) })
	return at
}

// load puts a message whose serial is in its row where the scheduler sees it, once that is told.
func (b *Backlog) load(k *key, m *message) {
	m.key, m.state = k, waiting
	k.loaded = slices.Insert(k.loaded, k.index(m.Serial), m)
	b.cache.count(m, 1)
	b.touch(k)
}

func (b *Backlog) unload(m *message) {
	k := m.key
	if k.loaded[0] == m && len(k.loaded) > 1 {
		k.loaded[0], k.loaded = nil, k.loaded[1:]
	} else {
		at := k.index(m.Serial)
		k.loaded = slices.Delete(k.loaded, at, at+1)
	}
	b.cache.count(m, -1)
	b.touch(k)
}

// Confirmed reports that the broker has answered for all of a release. Unless the
// outcome is qps.Taken, refused says which of its messages are to wait again.
func (b *Backlog) Confirmed(r *Release, outcome qps.Outcome, refused func(i int) bool) {
	k := r.messages[0].key
	k.inFlight -= len(r.messages)
	b.cache.inFlight -= len(r.messages)
	for i, m := range r.messages {
		if outcome == qps.Taken || !refused(i) || b.dead.wasPurged(&m.Entry) {
			b.settle(m)
			continue
		}
		for !b.table.add(k.id, run{m.Serial, m.Serial + 1}, m.Joined) {
			// A newer lifo message has taken its serial.
			m.Serial = b.table.serials(k.id).next(lineOfSerial(m.Serial), 0, b.nextID())
		}
		m.stale, k.refused = true, true
		b.load(k, m)
	}
	b.scheduler.Confirmed(r.Release, outcome)
	b.touch(k)
}

// settle ends a message that has been delivered or dropped.
func (b *Backlog) settle(m *message) {
	if m.page != nil {
		b.dead.done[m.ID] = struct{}{}
		b.effects.Changes.Done = append(b.effects.Changes.Done, m.ID)
	}
	b.forget(m)
	b.saved(m)
}

// forget lets go of a message's memory.
func (b *Backlog) forget(m *message) {
	if m.page != nil {
		delete(b.cache.parked, m.ID)
	}
	m.state, m.content, m.Payload = gone, nil, Payload{}
}
