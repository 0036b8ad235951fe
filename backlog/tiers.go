package backlog

import (
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// tierWaits says how long a page lies in each tier. Only their number is a stored format.
var tierWaits = [...]time.Duration{
	arrivalTier: 250 * time.Millisecond,
	cachedTier:  horizon,
	// The rest are timers.
	250 * time.Millisecond, time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second, 16 * time.Second,
	32 * time.Second, 64 * time.Second, 256 * time.Second, 1024 * time.Second, 4096 * time.Second,
}

const (
	// arrivalTier takes every new entry, and cachedTier those that are in memory too.
	arrivalTier, cachedTier, firstTimer = 0, 1, 2
	// Tiers is how many there are.
	Tiers = len(tierWaits)

	// lead is how long before it is due an entry comes back.
	lead = time.Second
	// maxPagesRead bounds a read of small pages.
	maxPagesRead = 256
	// A tier is behind once a page is this late.
	behind, catchUpTime = 500 * time.Millisecond, 2 * time.Second
	// sweepRest is the least pause between two sweeps of a tier.
	sweepRest = 20 * time.Millisecond
)

// tierSet has a bit for each tier.
type tierSet uint16

// tier is a queue in which every page waits equally long, so that only the first can be due.
type tier struct {
	queue
	// pages are those written and not yet read, in order.
	pages []*page
	// sweeping is how many of them are read without waiting, in a sweep that began at sweepBegan.
	sweeping   int
	sweepBegan qps.Time
	// A sweep is asked for at sweepAt, or 0. It starts no sooner than rested.
	sweepAt, rested qps.Time
	// doubted is true if it may have pages that this owner did not write.
	doubted bool
}

// timerFor is the longest tier that brings an entry back in time.
func (b *Backlog) timerFor(wake qps.Time) *tier {
	until := wake.Sub(b.now)
	until -= min(lead, until/2)
	i := Tiers - 1
	for i > firstTimer && tierWaits[i] > until {
		i--
	}
	return &b.store.tiers[i]
}

func (b *Backlog) dueAt(t *tier, p *page) qps.Time {
	wait := tierWaits[t.id.Tier]
	if stay := b.store.MaxStay; stay > 0 {
		wait = min(wait, stay)
	}
	return p.written.Add(wait)
}

// sweep has tiers read early. Each rests for as long as its last sweep took,
// unless an operator is waiting.
func (b *Backlog) sweep(tiers tierSet, forOperator bool) {
	for i := range b.store.tiers {
		if t := &b.store.tiers[i]; (tiers|b.store.misplaced)&(1<<i) != 0 && (forOperator || t.sweeping == 0) {
			if t.sweepAt = b.now; forOperator {
				t.rested = 0
			}
		}
	}
}

func (b *Backlog) sweeping() bool {
	return slices.ContainsFunc(b.store.tiers[:], func(t tier) bool { return t.sweeping > 0 })
}

// catchingUp reports whether a tier is behind, so that what a key lacks may be on its way
// already. That holds off sweeps for only so long after the last one began.
func (b *Backlog) catchingUp() (late bool) {
	var swept qps.Time
	for i := range b.store.tiers {
		t := &b.store.tiers[i]
		late, swept = late || len(t.pages) > 0 && b.dueAt(t, t.pages[0]).Add(behind) < b.now, max(swept, t.sweepBegan)
	}
	if !late {
		b.store.punctual = b.now
	}
	return late && b.now.Sub(max(swept, b.store.punctual)) < catchUpTime
}

// congested reports whether releases are coming faster than the broker takes them.
func (b *Backlog) congested() bool { return b.scheduler.InFlightBytes() > b.tuning.CacheBytes/4 }

// readTiers reads the pages that are due, and then those of sweeps, shortest tier first.
func (b *Backlog) readTiers() qps.Time {
	next, sweeping := qps.Never, false
	for i := range b.store.tiers {
		t := &b.store.tiers[i]
		if t.sweepAt != 0 && max(t.sweepAt, t.rested) > b.now {
			next = min(next, max(t.sweepAt, t.rested))
		} else if t.sweepAt != 0 {
			b.seal(&t.queue)
			t.sweepAt, t.sweeping, t.sweepBegan = 0, len(t.pages), b.now
		}
		early := t.sweeping
		if sweeping {
			early = 0
		}
		sweeping = sweeping || t.sweeping > 0 && i >= firstTimer
		if t.reading || b.recovery != nil && !b.recovery.read[i] || !b.mayRead(t) {
			continue
		}
		if t.doubted = t.doubted && len(t.pages) == 0; t.doubted {
			b.read(&t.queue, 1, 0)
		}
		count, bytes := 0, 0
		for _, p := range t.pages[:min(len(t.pages), maxPagesRead)] {
			if due := b.dueAt(t, p); count >= early && due > b.now {
				next = min(next, due)
				break
			}
			if !p.stored || count > 0 && bytes+p.bytes > b.tuning.ReadBytes {
				break
			}
			count, bytes = count+1, bytes+p.bytes
		}
		if count > 0 {
			b.read(&t.queue, count, bytes)
		}
	}
	return next
}

// FoundPages reports that a tier counts as not empty. Pages can come back to it late, from an owner that was cut off.
func (b *Backlog) FoundPages(tier int) {
	t := &b.store.tiers[tier]
	t.doubted = t.doubted || len(t.pages) == 0 && !t.reading && b.recovery == nil
}

func (b *Backlog) mayRead(t *tier) bool {
	full := slices.ContainsFunc(b.store.refused, func(w *Write) bool { return !w.Lone }) || len(b.store.refused) > 2
	switch {
	case t.id.Tier == arrivalTier && full:
		// The tiers are full, so new messages stay in ingress.
		return false
	case t.id.Tier >= firstTimer && b.congested():
		return false
	case full:
		// Only reading makes room.
		return t.unacked == 0
	}
	return b.store.hasRoom(b.tuning)
}

// takePage takes a page that has been read off its tier's list. It is nil for
// one that this owner did not write. missing is true if one before it has been lost.
func (b *Backlog) takePage(t *tier, id uint64) (found *page, missing bool) {
	for i, p := range t.pages {
		if p.id != id {
			missing = missing || p.stored
			continue
		}
		copy(t.pages[1:], t.pages[:i])
		t.pages[0], t.pages = nil, t.pages[1:]
		if t.sweeping--; t.sweeping == 0 {
			t.rested = b.now.Add(max(sweepRest, b.now.Sub(t.sweepBegan)))
			b.survey.at = b.now
		}
		t.sweeping = max(t.sweeping, 0)
		return p, missing
	}
	return nil, false
}
