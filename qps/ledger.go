package qps

import "time"

// Debt says until when a limit, known by its hash, is paying off releases.
type Debt struct {
	Limit uint64
	Until Time
}

const forgetEvery = 100 * time.Millisecond

// ledger keeps a time for each of many limits that are not in use, in a few
// bytes each, until that time has passed. Shards keep each step short.
type ledger struct {
	task
	shards [Parts]ledgerShard
	count  int
	cursor int
}

type ledgerShard struct {
	until map[uint64]Time
	// soonest saves walking a shard in which nothing has ended.
	soonest Time
}

func (l *ledger) enter(s *Scheduler, d Debt) {
	if d.Until <= s.now {
		return
	}
	shard := &l.shards[d.Limit%Parts]
	if shard.until == nil {
		*shard = ledgerShard{map[uint64]Time{}, Never}
	}
	old, known := shard.until[d.Limit]
	shard.until[d.Limit], shard.soonest = max(old, d.Until), min(shard.soonest, d.Until)
	if !known {
		l.count++
	}
	if !l.timer.Queued() {
		s.wakeAt(&l.task, s.now.Add(forgetEvery))
	}
}

// withdraw hands a time over to a limit that is in use again. It is 0 if there is none.
func (l *ledger) withdraw(hash uint64) Time {
	shard := &l.shards[hash%Parts]
	until, ok := shard.until[hash]
	if ok {
		delete(shard.until, hash)
		l.count--
	}
	return until
}

func (l *ledger) step(s *Scheduler) Time {
	soonest, walked := Never, false
	for range Parts {
		l.cursor = (l.cursor + 1) % Parts
		shard := &l.shards[l.cursor]
		if shard.until != nil && shard.soonest <= s.now && !walked {
			l.count -= shard.forget(s.now)
			walked = true
		}
		if shard.until != nil {
			soonest = min(soonest, shard.soonest)
		}
	}
	l.cursor++
	if l.count == 0 {
		l.shards = [Parts]ledgerShard{}
		return Never
	}
	// Times entered meanwhile do not move the timer, so it is never far off.
	return min(max(soonest, s.now.Add(forgetEvery)), s.now.Add(10*time.Second))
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
