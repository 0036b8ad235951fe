package backlog

import (
	"errors"
	"math"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// entriesPerTurn keeps Advance to about a millisecond. A limit makes up for no more than 5 ms of lateness.
const entriesPerTurn = 200

// ErrPageLost means that the table no longer matches the tiers, and a new backlog must read them.
var ErrPageLost = errors.New("waiting messages are gone from one of the tiers: it was purged, or a policy dropped them")

// loading is a read whose entries are being gone through.
type loading struct {
	read *Read
	// pages have yet to be opened. exhausted is true if the queue had fewer than were asked for.
	pages     []Page
	exhausted bool
	// keyQueue is nil for a tier. recovering is true if the queue's pages were still those of earlier owners.
	keyQueue   *keyQueue
	recovering bool
	// opened is the current page, and own what this owner knows of it, or nil.
	opened openPage
	own    *page
	entry  Entry
}

// Loaded hands over the pages of a read.
func (b *Backlog) Loaded(r *Read, pages []Page) {
	t, q := &b.store.tiers[r.From.Tier], b.keyQueues.byKey[r.From.Key]
	l := &loading{read: r, pages: pages, exhausted: len(pages) < r.Pages, keyQueue: q, recovering: b.recovery != nil && b.recovery.reads(r.From, q)}
	if len(pages) == 0 && q == nil && !l.recovering {
		if !t.doubted {
			b.effects.Fault = ErrPageLost
		}
		t.doubted = false
	}
	r.oldest, b.store.loading = b.lastID, append(b.store.loading, l)
}

// loadEntries goes through some of those that have been read.
func (b *Backlog) loadEntries() qps.Time {
	for left := entriesPerTurn; len(b.store.loading) > 0; left-- {
		if left == 0 {
			return b.now
		}
		l := b.store.loading[0]
		if l.opened.next(&l.entry) {
			b.loadEntry(l)
			continue
		}
		if l.own != nil && l.own.firstDue != nil {
			b.delays.pages.Remove(l.own.firstDue)
		}
		if l.own = nil; len(l.pages) > 0 {
			b.openPage(l)
			continue
		}
		b.store.loading[0], b.store.loading, l.read.queue.reading = nil, b.store.loading[1:], false
		switch {
		case l.keyQueue != nil && l.recovering:
			b.adoptKeyQueue(l.keyQueue, l.exhausted)
		case l.keyQueue != nil:
			b.keyQueueLoaded(l.keyQueue, l.read, l.exhausted)
		case l.recovering && l.exhausted:
			b.recovery.read[l.read.From.Tier] = true
		}
		b.finishPartOf(l.read)
	}
	return qps.Never
}

func (b *Backlog) openPage(l *loading) {
	opened, err := b.store.decoder.decode(l.pages[0])
	if l.pages[0], l.pages = (Page{}), l.pages[1:]; errors.Is(err, ErrNewer) {
		// The read is never finished, so that the page stays in its queue.
		b.effects.Fault, l.read.awaited = err, math.MaxInt
		return
	} else if err != nil {
		b.effects.Strays++
		return
	}
	// What this owner writes as a lone page, an earlier one with larger pages may have packed.
	opened.keepAbove = b.tuning.PageBytes / 2
	l.opened, l.read.oldest = opened, min(l.read.oldest, opened.id)
	if q := l.keyQueue; q != nil {
		if l.recovering {
			q.checked.pages++
		}
		return
	}
	var missing bool
	if l.own, missing = b.takePage(&b.store.tiers[l.read.From.Tier], opened.id); missing {
		b.effects.Fault = ErrPageLost
	}
	// All that earlier owners wrote was before it.
	l.exhausted = l.exhausted || l.own != nil
}

func (b *Backlog) loadEntry(l *loading) {
	e, q := &l.entry, l.keyQueue
	switch {
	case l.own != nil:
		b.forward(e, l.read)
	case q == nil:
		b.inherit(e, l.read, &l.opened)
	case l.recovering:
		q.checked.next, q.checked.bytes, q.checked.joined = e.Serial+1, q.checked.bytes+e.size(), e.Joined
		b.inherit(e, l.read, &l.opened)
	case q.unread <= e.Serial && e.Serial < q.next:
		b.writeOff(q, e.Serial)
		q.unread++
		b.shiftTimes(e, &l.opened, q.pages < 0)
		b.forward(e, l.read)
	case q.pages < 0 && q.First <= e.Serial && e.Serial < q.unread:
		// An owner that was cut off had it when this one read the front of the queue.
		b.inherit(e, l.read, &l.opened)
	}
}
