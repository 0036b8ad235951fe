package qps

import "time"

// Debt says until when a limit, known by its hash, is paying off releases.
type Debt struct {
	Limit uint64
	Until Time
}

const (
	ledgerShards = 64
	sweepEvery   = 100 * time.Millisecond
)

// ledger keeps the debts of limits that nothing is waiting for, in a few bytes
// each, until they are paid. Shards keep each sweep short.
type ledger struct {
	task
	shards [ledgerShards]ledgerShard
	count  int
	sweep  int
}

type ledgerShard struct {
	until map[uint64]Time
	// soonest saves sweeping a shard in which nothing has ended.
	soonest Time
}

func (s *Scheduler) enter(d Debt) {
	if d.Until <= s.now {
		return
	}
	l := &s.ledger
	shard := &l.shards[d.Limit%ledgerShards]
	if shard.until == nil {
		*shard = ledgerShard{map[uint64]Time{}, Never}
	}
	old, known := shard.until[d.Limit]
	shard.until[d.Limit], shard.soonest = max(old, d.Until), min(shard.soonest, d.Until)
	if !known {
		l.count++
	}
	if !l.timer.ranked() {
		s.wakeAt(&l.task, s.now.Add(sweepEvery))
	}
}

// withdraw hands a debt over to a limit that is in use again.
func (l *ledger) withdraw(hash uint64) Time {
	shard := &l.shards[hash%ledgerShards]
	until, ok := shard.until[hash]
	if ok {
		delete(shard.until, hash)
		l.count--
	}
	return until
}

func (l *ledger) step(s *Scheduler) Time {
	soonest, swept := Never, false
	for range ledgerShards {
		l.sweep = (l.sweep + 1) % ledgerShards
		shard := &l.shards[l.sweep]
		if shard.until != nil && shard.soonest <= s.now && !swept {
			l.count -= shard.forget(s.now)
			swept = true
		}
		if shard.until != nil {
			soonest = min(soonest, shard.soonest)
		}
	}
	l.sweep++
	if l.count == 0 {
		l.shards = [ledgerShards]ledgerShard{}
		return Never
	}
	// Debts entered meanwhile do not move the timer, so it is never far off.
	return min(max(soonest, s.now.Add(sweepEvery)), s.now.Add(10*time.Second))
}

func (shard *ledgerShard) forget(now Time) (forgotten int) {
	shard.soonest = Never
	for hash, until := range shard.until {
		if until <= now {
			delete(shard.until, hash)
			forgotten++
		} else {
			shard.soonest = min(shard.soonest, until)
		}
	}
	if len(shard.until) == 0 {
		// A map never shrinks.
		shard.until = nil
	}
	return forgotten
}

// Snapshot is all the state that a new owner would need.
func (s *Scheduler) Snapshot() (debts []Debt, controls []Control) {
	settled := s.now.Add(Settling)
	debts = make([]Debt, 0, s.ledger.count)
	for i := range s.ledger.shards {
		for hash, until := range s.ledger.shards[i].until {
			if until > settled {
				debts = append(debts, Debt{hash, until})
			}
		}
	}
	for _, l := range s.limits {
		if until := max(l.fullAt, l.recorded); until > settled {
			debts = append(debts, Debt{l.hash, until})
		}
	}
	for _, named := range s.controls.byFoldedName {
		for _, c := range named {
			controls = append(controls, c.Control)
		}
	}
	return debts, controls
}

// Restore takes stored state, in any order and with repeats.
func (s *Scheduler) Restore(debts []Debt, controls []Control) {
	for _, d := range debts {
		s.enter(d)
	}
	for _, stored := range controls {
		s.controls.serial = max(s.controls.serial, stored.Serial)
		if c := s.control(stored.Name); stored.Serial > c.Serial {
			c.Control = stored
		}
	}
}
