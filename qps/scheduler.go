package qps

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Settling is the largest debt that is never stored. A new owner waits this
// long after the old one's last possible release.
const Settling = time.Second

// Scheduler holds the limits and the open keys. It is for one goroutine.
type Scheduler struct {
	timers
	// opens is when releases may begin.
	now, opens Time

	limits   map[limitID]*limit
	debts    ledger
	controls controls
	groups   groups
	gauges   map[string]*gauge
	inFlight inFlight

	changes State
	probes  []Probe
	// needs and batch are scratch space.
	needs []need
	batch []*Message
}

// State is some of what outlives an owner. Of two values for one limit, the later counts.
type State struct {
	Debts    []Debt
	Controls []Control
}

// New makes a scheduler whose releases may begin at opens. Restore the stored state before opening a key.
func New(now, opens Time) *Scheduler {
	s := &Scheduler{
		now: now, opens: opens, limits: map[limitID]*limit{}, gauges: map[string]*gauge{},
		groups:   groups{byName: map[string]*group{}, byID: map[uint32]*group{}},
		inFlight: inFlight{silentRoutes: map[header.Route]int{}},
	}
	s.debts.stepper, s.controls.ended.stepper = &s.debts, &s.controls.ended
	s.controls.stepper, s.inFlight.stepper = &s.controls, &s.inFlight
	return s
}

// SetTime gives the time of the events that follow. It never goes back.
func (s *Scheduler) SetTime(now Time) { s.now = now }

// TakeChanges gives what must be appended to the stored state.
func (s *Scheduler) TakeChanges() (changes State) {
	changes, s.changes = s.changes, State{}
	return changes
}

// TakeProbes gives those that are wanted now.
func (s *Scheduler) TakeProbes() (probes []Probe) {
	probes, s.probes = s.probes, nil
	return probes
}

// Parts is how many parts a snapshot is taken in, so that none is large.
const Parts = 64

// Snapshot is one part of all that a new owner would need.
func (s *Scheduler) Snapshot(part int) (state State) {
	settled := s.now.Add(Settling)
	for hash, until := range s.debts.shards[part].until {
		if until > settled {
			state.Debts = append(state.Debts, Debt{hash, until})
		}
	}
	for _, l := range s.limits {
		if until := max(l.fullAt, l.recorded); until > settled && int(l.hash%Parts) == part {
			state.Debts = append(state.Debts, Debt{l.hash, until})
		}
	}
	for _, c := range s.controls.shards[part] {
		state.Controls = append(state.Controls, *c)
	}
	return state
}

// Restore takes stored state, oldest first.
func (s *Scheduler) Restore(state State) {
	for _, d := range state.Debts {
		s.debts.withdraw(d.Limit)
		s.debts.enter(s, d)
	}
	for _, c := range state.Controls {
		s.setControl(c)
	}
}

// InDebt counts the limits that are paying off releases.
func (s *Scheduler) InDebt() int {
	n := s.debts.count
	for _, l := range s.limits {
		if l.fullAt > s.now {
			n++
		}
	}
	return n
}
