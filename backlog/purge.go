package backlog

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// dead knows the entries that are dropped when they are next read.
type dead struct {
	// done have been released, or have expired in memory.
	done map[uint64]struct{}
	// purged has, for each key, the last id that a purge covers.
	purged   map[string]uint64
	forgetAt qps.Time
}

func (d *dead) wasPurged(e *Entry) bool { return len(d.purged) > 0 && e.ID <= d.purged[e.Key] }

func (d *dead) drops(e *Entry, r *Read) bool {
	if _, done := d.done[e.ID]; done {
		r.dropped = append(r.dropped, e.ID)
		return true
	}
	return d.wasPurged(e)
}

// Purge discards a key's waiting and delayed messages, and counts them. It must be Recovered.
func (b *Backlog) Purge(key string) (purged int) {
	id := b.table.find(key)
	if id == 0 {
		return 0
	}
	r := b.table.row(id)
	purged = int(r.count + r.delayed)
	if k := b.keyAt(id); k != nil {
		for _, m := range slices.Backward(slices.Clone(k.loaded)) {
			b.discard(m)
		}
	}
	for _, timer := range slices.Clone(b.delays.loaded) {
		if m := timer.Value; m.Key == key {
			b.delays.unload(m)
			b.settle(m)
		}
	}
	b.table.take(id, run{0, math.MaxUint64})
	b.table.countDelayed(id, -int(r.delayed))
	if q := b.keyQueues.byKey[key]; q != nil {
		q.closed, q.First, q.unread, b.effects.SummaryChanged = true, max(q.next, q.End), q.next, true
	}
	b.dead.purged[key] = b.lastID
	b.effects.Changes.Purges = append(b.effects.Changes.Purges, Purge{key, b.lastID})
	b.sweep(r.tiers, true)
	b.lineChanged(id)
	return purged
}

// forgetPurges drops those that are older than every page.
func (b *Backlog) forgetPurges() {
	d := &b.dead
	if len(d.purged) == 0 || b.recovery != nil || b.now < d.forgetAt {
		return
	}
	oldest := b.lastID + 1
	for i := range b.store.tiers {
		for _, p := range b.store.tiers[i].pages {
			oldest = min(oldest, p.id)
		}
	}
	for _, w := range b.store.writes {
		oldest = min(oldest, w.page.id)
	}
	for _, r := range b.store.reads {
		oldest = min(oldest, r.oldest)
	}
	maps.DeleteFunc(d.purged, func(key string, id uint64) bool {
		q := b.keyQueues.byKey[key]
		return id < oldest && (q == nil || !q.closed)
	})
	d.forgetAt = b.now.Add(time.Second)
}
