package backlog

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// farOff is how distant an entry's forecast must be for a key queue to be worth it.
	farOff = 5 * time.Second
	// RabbitMQ forgets a new quorum queue, with its messages, if it is killed within a second or so.
	trustAfter = 2 * time.Second
	// keepEmpty is how long an empty key queue waits for more.
	keepEmpty = 3 * time.Second
	// declareAgainAfter is the pause after the broker has refused to make one.
	declareAgainAfter = 5 * time.Second
	// maxKeyPagesRead bounds the pages of a key queue that a crash can find half forwarded.
	maxKeyPagesRead = 32
)

// KeyQueue is what the stored state says of a key queue that is in use.
type KeyQueue struct {
	Queue
	// It has been given the entries with the serials from First up to End, in
	// order. Any after those are also elsewhere.
	First, End uint64
	// Largest bounds its pages.
	Largest int
	// Unreachable is not stored. It tells a new owner to leave the queue alone, and to keep its key waiting.
	Unreachable bool
}

// keyQueue spares a deep backlog from being written again and again. It holds
// one run of serials, so that a new owner knows what is in it without reading it.
type keyQueue struct {
	KeyQueue
	queue queue
	// unread is the first serial not yet read, and next the one that may be added.
	unread, next uint64
	// pages counts those stored and unread; -1 if an earlier owner wrote them.
	pages int
	// writes are unconfirmed, or confirmed after one that is.
	writes []*Write

	// usableAt is Never until it has been declared.
	usableAt, lastArrival, neededAt, deleteAt qps.Time
	// closed queues take no more. inUse ones are in the stored state.
	closed, inUse, deleting bool
	// checked counts what a new owner has read of it; nil once that is enough.
	checked *checked
}

type keyQueues struct {
	byKey      map[string]*keyQueue
	generation int64
	declareAt  qps.Time
}

// sorted keeps runs of the simulation repeatable.
func (qs *keyQueues) sorted() []*keyQueue {
	if len(qs.byKey) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(qs.byKey), func(a, b *keyQueue) int { return strings.Compare(a.Key, b.Key) })
}

func (qs *keyQueues) add(stored KeyQueue) *keyQueue {
	q := &keyQueue{KeyQueue: stored, queue: queue{id: stored.Queue}, usableAt: qps.Never}
	qs.byKey[q.Key] = q
	return q
}

func (q *keyQueue) empty() bool { return q.unread >= q.next && q.queue.unacked == 0 }

// queueFor is where an entry that is not in memory waits next.
func (b *Backlog) queueFor(id rowID, e *Entry, r *Read, o outlook) *queue {
	timer := &b.timerFor(o.wake).queue
	if o.ahead < b.tuning.Deep/2 || o.wake.Sub(b.now) < farOff/2 || isLIFO(e.Serial) || e.Expires != 0 || r.From.Key != "" {
		return timer
	}
	qs := &b.keyQueues
	q := qs.byKey[e.Key]
	if q == nil {
		if len(qs.byKey) >= b.tuning.MaxKeyQueues || b.now < qs.declareAt || b.store.MaxStay > 0 || b.recovery != nil || !b.isDeep(id) {
			return timer
		}
		q = qs.add(KeyQueue{Queue: Queue{Key: e.Key, Generation: qs.generation}})
		q.lastArrival, b.effects.Declares = b.now, append(b.effects.Declares, q.Queue)
	}
	switch {
	case q.closed || o.wake.Sub(b.now) < farOff:
		return timer
	case q.usableAt > b.now:
		// It comes back when the queue can take it.
		return &b.timerFor(b.now.Add(farOff)).queue
	case q.empty() && e.Serial < q.End:
		// The stored state may still say that the queue holds that serial.
		return timer
	case q.empty() && (r.From.Tier == arrivalTier || b.now.Sub(q.lastArrival) > trustAfter/2):
		q.First, q.End, q.unread, q.next = e.Serial, e.Serial, e.Serial, e.Serial
	case e.Serial != q.next:
		return timer
	}
	q.next++
	return &q.queue
}

func (b *Backlog) isDeep(id rowID) bool {
	if id == 0 {
		return false
	}
	count := int(b.table.row(id).count)
	return count >= b.tuning.Deep && b.scheduler.Forecast(b.standing(id)).At(count-1) >= b.now.Add(farOff)
}

// Declared reports whether a key queue has been made.
func (b *Backlog) Declared(id Queue, made bool) {
	q := b.keyQueues.byKey[id.Key]
	if q.usableAt, q.neededAt = b.now.Add(trustAfter), b.now; !made {
		// It may be half made, so it is deleted.
		q.closed, b.keyQueues.declareAt = true, b.now.Add(declareAgainAfter)
	}
}

// FoundEmpty has a key queue deleted, unless its key has one.
func (b *Backlog) FoundEmpty(id Queue) {
	if b.keyQueues.byKey[id.Key] == nil {
		q := b.keyQueues.add(KeyQueue{Queue: id})
		q.closed, q.usableAt = true, 0
	}
}

// Deleted reports whether a key queue is gone. If that is doubtful, a replica may
// be left that would join another queue of its name.
func (b *Backlog) Deleted(id Queue, gone, doubtful bool) {
	if q := b.keyQueues.byKey[id.Key]; gone {
		delete(b.keyQueues.byKey, id.Key)
	} else {
		q.deleting, q.deleteAt = false, b.now.Add(time.Second)
	}
	if doubtful {
		b.keyQueues.generation++
	}
}

// keyPageWritten extends the run as pages are stored. From one that is refused on, they go to a tier.
func (b *Backlog) keyPageWritten(q *keyQueue, w *Write, stored bool) {
	if w.page.stored = true; !stored {
		b.seal(&q.queue)
		q.closed, q.next, b.keyQueues.declareAt = true, min(q.next, w.serials.first), b.now.Add(declareAgainAfter)
	}
	for ; len(q.writes) > 0 && q.writes[0].page.stored; q.writes = q.writes[1:] {
		if w := q.writes[0]; w.serials.end > q.next {
			b.retry(w)
		} else {
			q.End, q.pages, q.inUse, b.effects.SummaryChanged = w.serials.end, q.pages+1, true, true
			b.finishWrite(w)
		}
	}
}

// tendKeyQueues reads those whose next entries will soon be due, and deletes those that are no longer needed.
func (b *Backlog) tendKeyQueues() qps.Time {
	next := qps.Never
	for _, q := range b.keyQueues.sorted() {
		if q.deleting || q.Unreachable || q.queue.unacked > 0 || q.checked != nil || q.usableAt == qps.Never {
			continue
		}
		id := b.table.find(q.Key)
		q.closed = q.closed || b.store.MaxStay > 0
		if !q.empty() {
			next = min(next, b.readKeyQueue(q, id))
			q.neededAt = b.now
		} else if len(q.writes) > 0 || q.queue.filling != nil {
			continue
		} else if !q.closed && b.isDeep(id) {
			q.neededAt = b.now
		} else if due := q.neededAt.Add(keepEmpty); due > b.now && !q.closed {
			next = min(next, due)
		} else if q.deleteAt > b.now {
			next = min(next, q.deleteAt)
		} else {
			q.closed, q.deleting, q.inUse, b.effects.SummaryChanged = true, true, false, true
			b.effects.Deletes = append(b.effects.Deletes, q.Queue)
		}
	}
	return next
}

func (b *Backlog) readKeyQueue(q *keyQueue, id rowID) qps.Time {
	if b.recovery != nil || !b.store.hasRoom(b.tuning) {
		return qps.Never
	}
	ahead, _ := b.table.ahead(id, q.unread)
	if size := max(0, q.Largest-b.tuning.PageBytes); b.store.MaxStay == 0 && !b.peekReaches(q.Key, ahead) {
		o := b.outlook(id, ahead, size)
		if !b.wants(b.keyAt(id), o, size, horizon) || b.congested() {
			return max(o.wake.Add(-horizon), b.now.Add(fetchLead))
		}
	}
	if q.unread >= q.End {
		b.seal(&q.queue)
		return qps.Never
	}
	b.readKeyPages(q)
	return qps.Never
}

func (b *Backlog) readKeyPages(q *keyQueue) {
	pages := min(max(b.tuning.ReadBytes/2/max(q.Largest, 1), 1), maxKeyPagesRead)
	if q.pages > 0 {
		pages = min(pages, q.pages)
	}
	b.read(&q.queue, pages, pages*q.Largest).storedEnd = q.End
}

func (b *Backlog) keyQueueLoaded(q *keyQueue, r *Read, exhausted bool) {
	if q.pages > 0 {
		q.pages -= r.Pages
	}
	if exhausted {
		b.writeOff(q, min(r.storedEnd, q.next))
	}
}

// writeOff forgets the entries before a serial, which someone has purged from the queue.
func (b *Backlog) writeOff(q *keyQueue, end uint64) {
	if end > q.unread {
		id := b.table.find(q.Key)
		b.table.take(id, run{q.unread, end})
		b.lineChanged(id)
		q.unread = end
	}
}
