package backlog

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// forward drops an entry that has been read, or writes it to where it waits next.
func (b *Backlog) forward(e *Entry, r *Read) {
	m := b.cache.parked[e.ID]
	if b.dead.drops(e, r) {
		if m != nil {
			// It was purged in flight, and has no entry left to note as done.
			m.page = nil
			delete(b.cache.parked, e.ID)
		}
		return
	}
	b.showPeeks(e)
	id := b.table.find(e.Key)
	switch {
	case m != nil && m.state == inFlight:
		b.keepCached(id, m, e, r)
	case e.Serial == 0:
		b.forwardDelayed(id, m, e, r)
	case m != nil && qps.Expired(m.Expires, b.now):
		b.effects.Expired++
		b.discard(m)
		b.lineChanged(id)
		b.dead.drops(e, r)
	case m != nil:
		b.reconsider(m, e, r, b.freeBytes(m.bytes) >= 0 || m.key == b.cache.overdrawn, 2*horizon)
	case qps.Expired(e.Expires, b.now):
		b.effects.Expired++
		b.table.take(id, run{e.Serial, e.Serial + 1})
		b.lineChanged(id)
	default:
		b.forwardWaiting(id, e, r)
	}
}

func (b *Backlog) forwardWaiting(id rowID, e *Entry, r *Read) {
	if row := b.table.row(id); b.unready(row) {
		if row.flags&cutOff != 0 {
			e.Wake = qps.Never
		}
		b.rest(id, e, r, outlook{wake: e.Wake})
		return
	}
	o := b.outlookOf(id, e, e.size())
	if !b.wants(b.keyAt(id), o, e.size(), horizon) {
		b.rest(id, e, r, o)
		return
	}
	m := b.remember(e, &page{})
	b.load(b.openKey(id, e.Key), m)
	if b.scheduler.Expect(m.key.limiter); o.ahead > 0 {
		b.keepCached(id, m, e, r)
		return
	}
	// Only the scheduler can tell when a key's next message is really due.
	switch b.scheduler.Advance(); m.state {
	case waiting:
		b.reconsider(m, e, r, true, horizon)
	case inFlight:
		b.keepCached(id, m, e, r)
	default:
		b.dead.drops(e, r)
	}
}

// reconsider evicts a waiting message that is not due within the span.
func (b *Backlog) reconsider(m *message, e *Entry, r *Read, room bool, within time.Duration) {
	id, o := m.key.id, b.outlookOf(m.key.id, &m.Entry, m.bytes)
	if room && b.wants(m.key, o, m.bytes, within) {
		b.keepCached(id, m, e, r)
		return
	}
	b.rest(id, b.current(m, e), r, o)
	b.evict(m)
}

// current is a message's entry, made anew if the one that was read is stale.
func (b *Backlog) current(m *message, e *Entry) *Entry {
	if !m.stale {
		return e
	}
	m.stale = false
	return new(b.entryOf(m))
}

func (b *Backlog) keepCached(id rowID, m *message, e *Entry, r *Read) {
	if m.state != inFlight {
		e = b.current(m, e)
	}
	e.Wake = max(b.now, e.Joined)
	t := &b.store.tiers[cachedTier]
	if stuck := b.now.Sub(m.arrived); m.state == waiting && stuck > 2*horizon && 4*b.freeBytes(m.bytes) > 3*b.tuning.CacheBytes {
		// One that is always about to go is looked at less and less often, while memory is plentiful.
		t = b.timerFor(b.now.Add(min(stuck, 5*time.Minute)))
	}
	w := b.put(&t.queue, id, e)
	m.page = w.page
	r.awaits(w)
}

// rest writes an entry that is not in memory.
func (b *Backlog) rest(id rowID, e *Entry, r *Read, o outlook) *Write {
	if e.Expires != 0 {
		o.wake = min(o.wake, e.Expires)
	}
	e.Wake = o.wake
	w := b.put(b.queueFor(id, e, r, o), id, e)
	r.awaits(w)
	return w
}

func (b *Backlog) forwardDelayed(id rowID, m *message, e *Entry, r *Read) {
	if m == nil && b.wantsDelayed(e.Joined) {
		m = b.remember(e, &page{})
		b.loadDelayed(m)
	}
	if m != nil {
		b.keepCached(id, m, e, r)
	} else {
		b.delays.leave(b.rest(id, e, r, outlook{wake: e.Joined}).page, e.Joined)
	}
}
