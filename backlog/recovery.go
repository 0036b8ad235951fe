package backlog

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/cespare/xxhash/v2"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// recovery reads what earlier owners left: the front of each key queue, then
// the arrival tier, and then the other tiers.
type recovery struct {
	// parked has the sorted hashes of the keys that may have entries. If there is no stored state, any may.
	parked  []uint64
	trusted bool
	// largest bounds the pages in the tiers.
	largest int
	// seen has the ids met so far, since a crash can leave an entry in two pages.
	seen roaring64.Bitmap
	// done are the ids that were noted as done.
	done []uint64
	read [Tiers]bool
	// accepting is true once all keys with entries are listed or have been met.
	accepting bool
}

// checked is how much of a key queue has been read, and where that ended.
type checked struct {
	pages, bytes int
	next         uint64
	joined       qps.Time
}

// parkedHash is part of the stored format.
func parkedHash(identity []byte) uint64 { return xxhash.Sum64(identity) }

func (r *recovery) mayHold(key string) bool {
	_, found := slices.BinarySearch(r.parked, parkedHash([]byte(identity(key))))
	return found || !r.trusted
}

// reads reports whether a queue's pages are still those of earlier owners. q is nil for a tier.
func (r *recovery) reads(from Queue, q *keyQueue) bool {
	if q != nil {
		return q.checked != nil
	}
	return !r.read[from.Tier]
}

// Recover starts reading. last is the newest stored Summary, and trusted if there is one. Its key
// queues must be exactly those that exist and may hold anything.
func (b *Backlog) Recover(last Summary, trusted bool) {
	r := b.recovery
	slices.Sort(r.parked)
	b.firstID = b.lastID
	b.skipIDs(last.LastID)
	r.trusted, r.largest = trusted, max(last.Largest, b.tuning.PageBytes)
	for _, stored := range last.KeyQueues {
		q := b.keyQueues.add(stored)
		q.checked, q.closed, q.inUse, q.pages, q.usableAt = &checked{}, true, true, -1, 0
		if q.Unreachable {
			id, _ := b.table.findOrAdd(q.Key)
			q.checked, b.table.row(id).flags = nil, cutOff
		}
		b.keyQueues.generation = max(b.keyQueues.generation, q.Generation+1)
	}
	b.store.largest = last.Largest
}

// skipIDs keeps this owner's ids above those of earlier ones. They start from the
// time in microseconds and rise more slowly, so this matters only if the clock is behind.
func (b *Backlog) skipIDs(known uint64) {
	// The last owner may have used some that it did not record. The spread keeps
	// apart two owners in a row that both start from the same known id.
	const unrecorded, spread = 1 << 20, 1 << 26
	if b.firstID < known+unrecorded {
		b.lastID = max(b.lastID, known) + unrecorded + uint64(b.now/1000)%spread
		b.firstID = b.lastID
	}
}

// Recovered reports whether every count is complete.
func (b *Backlog) Recovered() bool { return b.recovery == nil }

func (b *Backlog) advanceRecovery() {
	r := b.recovery
	if r == nil {
		return
	}
	checking := false
	for _, q := range b.keyQueues.sorted() {
		if checking = checking || q.checked != nil; q.checked != nil && !q.queue.reading && b.store.hasRoom(b.tuning) {
			b.readKeyPages(q)
		}
	}
	if checking {
		return
	}
	r.accepting = r.read[arrivalTier]
	for i := range b.store.tiers {
		if t := &b.store.tiers[i]; !r.read[i] && !t.reading && b.store.hasRoom(b.tuning) && (r.accepting || i == arrivalTier) {
			pages := 1
			if r.trusted {
				pages = max(1, 2*b.tuning.ReadBytes/r.largest)
			}
			b.read(&t.queue, pages, b.tuning.ReadBytes)
		}
	}
	// An entry that is done may come back until its page has been acknowledged.
	if slices.Contains(r.read[:], false) || slices.ContainsFunc(b.store.reads, func(read *Read) bool { return read.oldest < b.firstID }) {
		return
	}
	for _, id := range r.done {
		delete(b.dead.done, id)
	}
	b.recovery, b.survey.at = nil, b.now
	b.sweep(1<<arrivalTier|1<<firstTimer, true)
}

// shiftTimes moves the times in another owner's entry to this one's clock.
func (b *Backlog) shiftTimes(e *Entry, from *openPage, foreign bool) {
	if shift := from.step - b.store.Step; foreign && shift.Abs() > qps.Settling/10 {
		if e.Joined, e.Wake = e.Joined.Add(shift), e.Wake.Add(shift); e.Expires != 0 {
			e.Expires = e.Expires.Add(shift)
		}
	}
}

// inherit enters another owner's entry in the table, and forwards it.
func (b *Backlog) inherit(e *Entry, r *Read, from *openPage) {
	rec := b.recovery
	if _, done := b.dead.done[e.ID]; done || b.dead.wasPurged(e) || rec != nil && !rec.seen.CheckedAdd(e.ID) {
		return
	}
	if q := b.keyQueues.byKey[e.Key]; rec != nil && q != nil && q.pages < 0 && q.unread <= e.Serial && e.Serial < q.next {
		return
	}
	if rec != nil {
		b.skipIDs(max(e.ID, from.id))
	}
	b.shiftTimes(e, from, true)
	id, _ := b.table.findOrAdd(e.Key)
	b.table.row(id).flags |= inherited
	if rec != nil && rec.trusted && rec.mayHold(e.Key) {
		b.table.row(id).flags |= listed
	}
	switch {
	case rec == nil && e.Serial == 0:
		e.ID = b.nextID()
		fallthrough
	case e.Serial == 0:
		b.table.countDelayed(id, 1)
	case rec == nil || !b.table.add(id, run{e.Serial, e.Serial + 1}, e.Joined):
		// It came too late for its place, or a repeat has taken that.
		e.ID = b.nextID()
		b.enlist(id, e, 255-int(e.Serial>>(numberBits+1)), isLIFO(e.Serial))
	}
	b.lineChanged(id)
	b.forward(e, r)
}

// adoptKeyQueue takes the rest of a key queue on trust, once it is past all that the last owner can have been reading.
func (b *Backlog) adoptKeyQueue(q *keyQueue, exhausted bool) {
	c := q.checked
	switch {
	case exhausted:
		q.First, q.checked = q.End, nil
	case (c.pages >= maxKeyPagesRead || c.bytes >= b.tuning.ReadBytes/2) && q.First < c.next && c.next < q.End:
		id, _ := b.table.findOrAdd(q.Key)
		if b.table.add(id, run{c.next, q.End}, c.joined) {
			q.unread, q.next, q.checked = c.next, q.End, nil
			b.table.row(id).flags |= inherited
			b.noteParked(id, &q.queue)
		}
	}
}
