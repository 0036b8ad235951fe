package backlog

import (
	"cmp"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

// delays has messages join their lines when their x-delay ends, in order of due
// time even when more are overdue than fit in memory.
type delays struct {
	// loaded are those in memory.
	loaded heap.Heap[qps.Time, *message]
	bytes  int
	// pages ranks each page by the first due of its delayed entries that are not in memory.
	pages heap.Heap[qps.Time, *page]
	// cutoff keeps later ones out of memory, from when it was full until it is empty.
	cutoff qps.Time
}

func (b *Backlog) wantsDelayed(due qps.Time) bool {
	return due < min(b.now.Add(horizon), b.delays.cutoff) && b.recovery == nil && !b.stopping
}

// delay takes a new message that has an x-delay.
func (b *Backlog) delay(id rowID, m *message) {
	b.table.countDelayed(id, 1)
	if b.wantsDelayed(m.Joined) {
		b.arrivals.waiting = append(b.arrivals.waiting, m)
		b.loadDelayed(m)
		return
	}
	b.park(id, m)
	b.delays.leave(m.page, m.Joined)
	b.forget(m)
}

// leave notes that a page has a delayed entry which is not in memory.
func (d *delays) leave(p *page, due qps.Time) {
	if p.firstDue == nil {
		p.firstDue = &heap.Item[qps.Time, *page]{Value: p, Rank: qps.Never}
	}
	if due < p.firstDue.Rank {
		p.firstDue.Rank = due
		d.pages.Put(p.firstDue)
	}
}

func (b *Backlog) loadDelayed(m *message) {
	m.state, m.timer = delayed, &heap.Item[qps.Time, *message]{Value: m, Rank: m.Joined, Tie: m.ID}
	b.delays.loaded.Put(m.timer)
	b.delays.bytes += m.bytes
}

func (d *delays) unload(m *message) {
	d.loaded.Remove(m.timer)
	d.bytes -= m.bytes
}

// trimDelayed evicts the later half when they take too much memory.
func (b *Backlog) trimDelayed() {
	d := &b.delays
	for d.bytes > b.tuning.CacheBytes*3/4 && len(d.loaded) > 1 {
		sorted := slices.SortedFunc(slices.Values(d.loaded), func(x, y *heap.Item[qps.Time, *message]) int {
			return cmp.Or(cmp.Compare(x.Rank, y.Rank), cmp.Compare(x.Tie, y.Tie))
		})
		d.cutoff = sorted[len(sorted)/2].Rank
		for _, timer := range sorted[len(sorted)/2:] {
			m := timer.Value
			if d.unload(m); m.page == nil {
				b.park(b.table.find(m.Key), m)
			}
			d.leave(m.page, m.Joined)
			b.forget(m)
		}
	}
}

// joinDelayed has those that are due arrive anew.
func (b *Backlog) joinDelayed() qps.Time {
	d := &b.delays
	b.trimDelayed()
	for left := entriesPerTurn; len(d.loaded) > 0; left-- {
		m := d.loaded[0].Value
		if m.Joined > b.now || left == 0 {
			return m.Joined
		}
		if len(d.pages) > 0 && d.pages[0].Rank < m.Joined || b.store.Importing || b.congested() {
			// A page, or a confirmation, is on its way.
			return qps.Never
		}
		d.unload(m)
		id, joining := b.table.find(m.Key), b.newMessage(b.contentOf(m))
		b.table.countDelayed(id, -1)
		if m.page == nil {
			// It has no entry to be done with, only its delivery.
			m.state, joining.receipt = gone, m.receipt
		} else {
			m.state, joining.origin = inFlight, m
		}
		b.join(id, joining)
	}
	d.cutoff = qps.Never
	return qps.Never
}
