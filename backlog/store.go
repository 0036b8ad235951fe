package backlog

import (
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

const (
	// A page is sealed when it is full, or this long after its first entry. A key
	// queue's are left to fill, since it may have to be read quickly.
	sealAfter, sealKeyPageAfter = 20 * time.Millisecond, time.Second
	// retryAfter is the pause after a queue has refused a page.
	retryAfter = 20 * time.Millisecond
)

// Queue is a tier, or if it has a Key, that key's own queue.
type Queue struct {
	Tier int
	Key  string
	// Generation keeps a key queue's name apart from those of earlier ones.
	Generation int64
}

type queue struct {
	id Queue
	// filling is the page that takes its next entry, or nil.
	filling *Write
	// reading is true from a read until it is loaded. unacked counts those not yet acknowledged.
	reading bool
	unacked int
}

// page is what is remembered of one that this owner has written.
type page struct {
	id      uint64
	written qps.Time
	bytes   int
	stored  bool
	// firstDue is its place in delays.pages, or nil.
	firstDue *heap.Item[qps.Time, *page]
}

// Write publishes a page.
type Write struct {
	To Queue
	Page
	Persistent bool

	page    *page
	queue   *queue
	entries []byte
	// serials are those of a key queue's page.
	serials run
	// unsaved and reads are where its entries came from.
	unsaved []*message
	reads   []*Read
	// retryAt is when it is sent again, after a refusal.
	retryAt qps.Time
}

// Read takes up to so many pages from the front of a queue, and leaves them unacknowledged.
type Read struct {
	From  Queue
	Pages int

	queue *queue
	bytes int
	// awaited counts what must finish before it is acknowledged: its loading, and each write of its entries.
	awaited int
	// oldest is the lowest id of its pages, and dropped the entries in them that were done.
	oldest  uint64
	dropped []uint64
	// storedEnd is how far a key queue was stored when it began.
	storedEnd uint64
}

// store is the pages on their way to and from the broker.
type store struct {
	Conditions
	tiers [Tiers]tier
	// writes are filling or unconfirmed, and reads not yet acknowledged.
	writes, refused []*Write
	reads           []*Read
	loading         []*loading
	// misplaced tiers have taken pages that were meant for others.
	misplaced tierSet
	// punctual is when no tier was last seen to be behind.
	punctual qps.Time
	// largest bounds the pages in the tiers.
	largest int

	encoder, decoder pageCodec
	buffers          [][]byte
}

func (s *store) hasRoom(tuning Tuning) bool {
	bytes := 0
	for _, r := range s.reads {
		bytes += r.bytes
	}
	return bytes < 4*tuning.ReadBytes
}

func (b *Backlog) isLone(e *Entry) bool { return e.size() > b.tuning.PageBytes/2 }

// put adds an entry of the given row to a queue, and returns the write that will store it.
func (b *Backlog) put(q *queue, id rowID, e *Entry) *Write {
	s, lone := &b.store, b.isLone(e)
	if q.filling != nil && (lone || q.filling.page.bytes+e.size() > b.tuning.PageBytes) {
		b.seal(q)
	}
	w := q.filling
	if w == nil {
		w = &Write{queue: q, page: &page{id: b.nextID(), written: b.now}, serials: run{first: e.Serial}}
		if n := len(s.buffers); n > 0 {
			w.entries, s.buffers = s.buffers[n-1], s.buffers[:n-1]
		}
		q.filling, s.writes = w, append(s.writes, w)
	}
	w.entries, w.Persistent, w.serials.end = appendEntry(w.entries, e, !lone), w.Persistent || e.Persistent, e.Serial+1
	w.page.bytes += e.size()
	if lone {
		w.Body, w.Lone = e.Body, true
		b.seal(q)
	}
	if id != 0 {
		b.noteParked(id, q)
	}
	return w
}

func (b *Backlog) noteParked(id rowID, q *queue) {
	r := b.table.row(id)
	if r.count+r.delayed == 1 && r.flags&open == 0 && b.recovery == nil {
		r.tiers = 0
	}
	if q.id.Key == "" {
		r.tiers |= 1 << q.id.Tier
	}
	if r.flags&listed == 0 {
		r.flags |= listed
		b.effects.Changes.Parked = append(b.effects.Changes.Parked, parkedHash(b.table.identityOf(id)))
	}
}

func (b *Backlog) seal(q *queue) {
	w, s := q.filling, &b.store
	if w == nil {
		return
	}
	w.Data = s.encoder.encode(w.page.id, s.Step, w.entries)
	if len(s.buffers) < Tiers {
		s.buffers = append(s.buffers, w.entries[:0])
	}
	q.filling, w.entries = nil, nil
	b.send(w, q)
}

func (b *Backlog) send(w *Write, q *queue) {
	w.To, w.queue = q.id, q
	b.effects.Writes = append(b.effects.Writes, w)
	if q.id.Key != "" {
		kq := b.keyQueues.byKey[q.id.Key]
		kq.writes, kq.Largest = append(kq.writes, w), max(kq.Largest, w.page.bytes)
		return
	}
	t := &b.store.tiers[q.id.Tier]
	if t.pages = append(t.pages, w.page); w.page.bytes > max(b.store.largest, b.tuning.PageBytes) {
		b.store.largest, b.effects.SummaryChanged = w.page.bytes, true
	}
}

// sealPages sends the pages that are due, and those that were refused again.
func (b *Backlog) sealPages() qps.Time {
	s, next := &b.store, qps.Never
	// Reads wait for their entries to be written.
	hurry := b.stopping || !s.hasRoom(b.tuning) && !slices.ContainsFunc(s.writes, func(w *Write) bool { return w.queue.filling != w })
	for _, w := range s.writes {
		if w.queue.filling != w {
			continue
		}
		due := w.page.written.Add(sealAfter)
		if w.queue.id.Key != "" {
			due = w.page.written.Add(sealKeyPageAfter)
		}
		if due <= b.now || hurry || len(w.unsaved) > 0 && b.lastID-w.page.id >= uint64(s.Prefetch/4) {
			b.seal(w.queue)
		} else {
			next = min(next, due)
		}
	}
	for _, w := range s.refused {
		if w.retryAt == 0 {
			continue
		} else if w.retryAt > b.now {
			next = min(next, w.retryAt)
			continue
		}
		w.retryAt = 0
		b.resend(w)
	}
	return next
}

// resend tries the next shorter tier, and after the shortest the longest.
func (b *Backlog) resend(w *Write) {
	to := w.To.Tier - 1
	switch {
	case w.To.Key != "":
		to = firstTimer + 1
	case w.To.Tier == arrivalTier:
		to = arrivalTier
	case to == arrivalTier:
		to = Tiers - 1
	}
	t := &b.store.tiers[to]
	b.send(w, &t.queue)
	if to != arrivalTier {
		// It is read again soon, to be put where it belongs.
		b.store.misplaced |= 1 << to
		if t.sweepAt == 0 {
			t.sweepAt = b.now.Add(lead)
		}
	}
}

// Written reports whether a queue took a page.
func (b *Backlog) Written(w *Write, stored bool) {
	switch t := &b.store.tiers[w.To.Tier]; {
	case w.To.Key != "":
		b.keyPageWritten(b.keyQueues.byKey[w.To.Key], w, stored)
	case stored:
		b.finishWrite(w)
	default:
		b.takePage(t, w.page.id)
		b.retry(w)
	}
}

func (b *Backlog) retry(w *Write) {
	if w.page.stored, w.retryAt = false, b.now.Add(retryAfter); !slices.Contains(b.store.refused, w) {
		b.store.refused = append(b.store.refused, w)
	}
}

func without[T comparable](list []T, item T) []T {
	if at := slices.Index(list, item); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}

func (b *Backlog) finishWrite(w *Write) {
	w.page.stored = true
	b.store.writes, b.store.refused = without(b.store.writes, w), without(b.store.refused, w)
	for _, m := range w.unsaved {
		b.saved(m)
	}
	for _, r := range w.reads {
		b.finishPartOf(r)
	}
}

func (b *Backlog) read(q *queue, pages, bytes int) *Read {
	r := &Read{From: q.id, Pages: pages, queue: q, bytes: bytes, awaited: 1}
	q.reading, q.unacked = true, q.unacked+1
	b.store.reads, b.effects.Reads = append(b.store.reads, r), append(b.effects.Reads, r)
	return r
}

// awaits keeps a read unacknowledged until a write is stored.
func (r *Read) awaits(w *Write) {
	if n := len(w.reads); n == 0 || w.reads[n-1] != r {
		w.reads, r.awaited = append(w.reads, r), r.awaited+1
	}
}

func (b *Backlog) finishPartOf(r *Read) {
	if r.awaited--; r.awaited == 0 {
		b.effects.Acks = append(b.effects.Acks, r)
	}
}

// Acked reports that a read's pages have been acknowledged.
func (b *Backlog) Acked(r *Read) {
	r.queue.unacked--
	b.store.reads = without(b.store.reads, r)
	for _, id := range r.dropped {
		delete(b.dead.done, id)
	}
	if b.table.used == 0 && b.recovery == nil && len(b.dead.done) == 0 {
		b.store.largest, b.store.misplaced = 0, 0
	}
}
