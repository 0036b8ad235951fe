package qps

import (
	"slices"
	"time"
)

const (
	// countLasts is how long a count of ready messages is believed.
	countLasts = 250 * time.Millisecond
	// A destination is counted more slowly while nothing goes to it.
	quickestProbe, slowestProbe = 2 * time.Millisecond, 100 * time.Millisecond
)

// gauge follows the length of a destination queue, for qps-max-ready.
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
	waiting             []*key
}

func (s *Scheduler) gauge(name string) *gauge {
	g := s.gauges[name]
	if g == nil {
		g = &gauge{name: name}
		g.owner, s.gauges[name] = g, g
		s.wake(&g.task)
	}
	return g
}

// arrivals is how many messages a release adds to its destination.
func (r *Release) arrivals() int {
	if r.Messages[0].Batch.Combine {
		return 1
	}
	return len(r.Messages)
}

func (k *key) arrivals(head *Message) int {
	if head.Batch.Combine {
		return 1
	}
	return min(head.batchPolicy().Size, k.len())
}

// destinationFull reports whether a key must wait for room, and lists it if so.
func (s *Scheduler) destinationFull(k *key, head *Message) bool {
	if head.MaxReady == 0 {
		return false
	}
	g := s.gauge(head.Counted)
	full := g.ready+k.arrivals(head) > head.MaxReady
	if full {
		s.await(g, k)
	}
	return full
}

// destinationCounted reports whether the count is recent, and lists the key if not.
func (s *Scheduler) destinationCounted(k *key, head *Message) bool {
	if head.MaxReady == 0 {
		return true
	}
	g := s.gauge(head.Counted)
	recent := s.now.Sub(g.counted) < countLasts
	if !recent {
		s.await(g, k)
	}
	return recent
}

func (s *Scheduler) await(g *gauge, k *key) {
	if k.gauge != g {
		k.gauge = g
		g.waiting = append(g.waiting, k)
	}
	s.wake(&g.task)
}

// fill counts a release against its destination.
func (s *Scheduler) fill(r *Release) {
	head := r.Messages[0]
	if head.MaxReady == 0 {
		return
	}
	g, n := s.gauge(head.Counted), r.arrivals()
	r.gauge, g.pause = g, quickestProbe
	g.ready += n
	g.unseen += n
	g.unconfirmed += n
	if g.ready > head.MaxReady/2 || s.now.Sub(g.counted) > countLasts/2 {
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
		s.effects.Probes = append(s.effects.Probes, g.name)
		return Never
	case g.unconfirmed > 0 || s.now.Sub(g.counted) < countLasts:
		return s.now.Add(countLasts)
	}
	g.ended = true
	delete(s.gauges, g.name)
	return Never
}

// Probed reports a destination's ready messages; 0 if it does not exist.
func (s *Scheduler) Probed(name string, ready int) {
	g := s.gauges[name]
	g.probing, g.ready, g.counted = false, ready+g.unseen, s.now
	g.pause = min(max(2*g.pause, quickestProbe), slowestProbe)
	// Keys are woken in turn, and only as many as fit.
	promised := g.ready
	g.waiting = slices.DeleteFunc(g.waiting, func(k *key) bool {
		if k.gauge != g {
			return true
		}
		if head := k.bid.head; head != nil && head.MaxReady > 0 && k.party == nil && !k.ended {
			if promised+k.arrivals(head) > head.MaxReady {
				return false
			}
			promised += k.arrivals(head)
		}
		k.gauge = nil
		s.wake(&k.task)
		return true
	})
	s.wake(&g.task)
}
