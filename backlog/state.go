package backlog

import (
	"maps"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// State is some of what outlives an owner, besides the pages.
type State struct {
	qps.State
	// Parked has the hashes of keys that may have entries.
	Parked []uint64
	// Done has the ids of entries that have been released or dropped.
	Done   []uint64
	Purges []Purge
}

// Purge discards a key's entries up to an id.
type Purge struct {
	Key    string
	LastID uint64
}

// Summary goes whole with every record of the state, and only the newest counts.
type Summary struct {
	LastID uint64
	// Largest bounds the tiers' pages, if any is larger than usual.
	Largest int
	// Importing is as in Conditions.
	Importing bool
	KeyQueues []KeyQueue
}

// Append adds later changes.
func (s *State) Append(later State) {
	s.Debts, s.Controls = append(s.Debts, later.Debts...), append(s.Controls, later.Controls...)
	s.Parked, s.Done, s.Purges = append(s.Parked, later.Parked...), append(s.Done, later.Done...), append(s.Purges, later.Purges...)
}

// Len counts all its items.
func (s *State) Len() int {
	return len(s.Debts) + len(s.Controls) + len(s.Parked) + len(s.Done) + len(s.Purges)
}

// Summary is up to date with the last Effects.
func (b *Backlog) Summary() Summary {
	s := Summary{LastID: b.lastID, Largest: b.store.largest, Importing: b.store.Importing}
	for _, q := range b.keyQueues.sorted() {
		if q.inUse {
			s.KeyQueues = append(s.KeyQueues, q.KeyQueue)
		}
	}
	return s
}

// Snapshot is one of the qps.Parts of all that a new owner would need. It is complete only once Recovered.
func (b *Backlog) Snapshot(part int) State {
	s := State{State: b.scheduler.Snapshot(part)}
	for id := rowID(part + 1); id <= b.table.last; id += qps.Parts {
		if b.table.row(id).flags&listed != 0 {
			s.Parked = append(s.Parked, parkedHash(b.table.identityOf(id)))
		}
	}
	if part == 0 {
		s.Done = slices.Collect(maps.Keys(b.dead.done))
		for key, id := range b.dead.purged {
			s.Purges = append(s.Purges, Purge{key, id})
		}
	}
	return s
}

// SnapshotSize is about how many items a whole snapshot has: controls, and all others.
func (b *Backlog) SnapshotSize() (controls, others int) {
	return b.scheduler.ControlCount() + len(b.dead.purged), b.scheduler.InDebt() + b.table.used + len(b.dead.done)
}

// Restore takes stored state, oldest first.
func (b *Backlog) Restore(s State) {
	b.scheduler.Restore(s.State)
	r := b.recovery
	r.parked, r.done = append(r.parked, s.Parked...), append(r.done, s.Done...)
	for _, id := range s.Done {
		b.dead.done[id] = struct{}{}
	}
	for _, p := range s.Purges {
		b.dead.purged[p.Key] = max(b.dead.purged[p.Key], p.LastID)
	}
}
