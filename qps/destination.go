package qps

import (
	"math"
	"slices"
	"time"
)

const (
	// countLasts is how long a count of ready messages is believed.
	countLasts = 250 * time.Millisecond
	// A destination is counted more slowly while nothing goes to it.
	quickestProbe, slowestProbe = 2 * time.Millisecond, 100 * time.Millisecond
)

// Probe asks for the length of a destination queue, which is reported to Probed.
type Probe struct {
	Queue string
	// MaxReady is the lowest qps-max-ready that it is wanted for.
	MaxReady int
}

// gauge follows the depth of a destination queue, for qps-max-ready.
type gauge struct {
	task
	name string
	// ready is never below the true number, as far as our own releases go.
	ready   int
	counted Time
	// unconfirmed messages may be missing from a count; so may all that is
	// unseen by the running probe.
	unconfirmed, unseen int
	probing, wanted     bool
	pause               time.Duration
	// maxReady is the lowest that has been asked of it.
	maxReady int32
	// waiting are woken by the next count.
	waiting []*limit
}

func (s *Scheduler) gauge(name string) *gauge {
	g := s.gauges[name]
	if g == nil {
		g = &gauge{name: name, maxReady: math.MaxInt32}
		g.stepper, s.gauges[name] = g, g
		s.wake(&g.task)
	}
	return g
}

// hasRoom reports whether a recent count leaves room for a release, and asks for another if not.
func (s *Scheduler) hasRoom(n need) bool {
	g := s.gauge(n.limit.id.name)
	g.maxReady = min(g.maxReady, n.limit.id.maxReady)
	if s.now.Sub(g.counted) < countLasts && g.ready+int(n.Cost) <= int(n.limit.id.maxReady) {
		return true
	}
	if !slices.Contains(g.waiting, n.limit) {
		g.waiting = append(g.waiting, n.limit)
	}
	s.wake(&g.task)
	return false
}

// fill counts a release against its destination.
func (s *Scheduler) fill(r *Release, n need) {
	g := s.gauge(n.limit.id.name)
	r.gauge, r.arrivals, g.pause = g, int(n.Cost), quickestProbe
	g.ready += r.arrivals
	g.unseen += r.arrivals
	g.unconfirmed += r.arrivals
	if g.ready > int(n.limit.id.maxReady)/2 || s.now.Sub(g.counted) > countLasts/2 {
		// Counting ahead keeps a busy key from ever stopping for it.
		g.wanted = true
		s.wake(&g.task)
	}
}

func (g *gauge) step(s *Scheduler) Time {
	switch {
	case g.probing:
		return Never
	case len(g.waiting) > 0 || g.wanted:
		if at := g.counted.Add(g.pause); at > s.now {
			return at
		}
		g.probing, g.wanted, g.unseen = true, false, g.unconfirmed
		s.probes = append(s.probes, Probe{g.name, int(g.maxReady)})
		return Never
	case g.unconfirmed > 0 || s.now.Sub(g.counted) < countLasts:
		return s.now.Add(countLasts)
	}
	s.end(&g.task)
	delete(s.gauges, g.name)
	return Never
}

// Probed reports a destination's ready messages; 0 if it does not exist.
func (s *Scheduler) Probed(name string, ready int) {
	g := s.gauges[name]
	g.probing, g.ready, g.counted = false, ready+g.unseen, s.now
	g.pause = min(max(2*g.pause, quickestProbe), slowestProbe)
	for _, l := range g.waiting {
		s.limitChanged(l)
	}
	g.waiting = nil
	s.wake(&g.task)
}
