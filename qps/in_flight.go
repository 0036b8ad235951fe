package qps

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// silentAfter is how long a release may go unconfirmed before its route is
// blamed. When the whole broker stalls, the caller stops advancing sooner.
const silentAfter = 1500 * time.Millisecond

// inFlight watches unconfirmed releases. It keeps a destination that does not
// answer from stalling a limit for the keys that go elsewhere.
type inFlight struct {
	task
	// watched is oldest first, and bytes is the memory of those not yet confirmed or silent.
	watched []*Release
	bytes   int
	// silentRoutes counts the releases that are overdue on each.
	silentRoutes map[header.Route]int
}

// InFlightBytes is the memory of the releases that will soon be confirmed.
func (s *Scheduler) InFlightBytes() int { return s.inFlight.bytes }

func (f *inFlight) add(s *Scheduler, r *Release) {
	if !f.timer.Queued() {
		s.wakeAt(&f.task, r.at.Add(silentAfter))
	}
	f.watched, f.bytes = append(f.watched, r), f.bytes+r.bytes
}

func (f *inFlight) step(s *Scheduler) Time {
	for f.trim(); len(f.watched) > 0; f.trim() {
		r := f.watched[0]
		if at := r.at.Add(silentAfter); at > s.now {
			return at
		}
		r.silent = true
		f.silentRoutes[r.route]++
		f.bytes -= r.bytes
		for _, c := range r.charges {
			c.limit.silent += c.price
			s.limitChanged(c.limit)
		}
	}
	return Never
}

func (f *inFlight) trim() {
	for len(f.watched) > 0 && (f.watched[0].confirmed || f.watched[0].silent) {
		f.watched[0], f.watched = nil, f.watched[1:]
	}
}

func (f *inFlight) remove(r *Release) {
	r.confirmed = true
	defer f.trim()
	if !r.silent {
		f.bytes -= r.bytes
		return
	}
	for _, c := range r.charges {
		c.limit.silent -= c.price
	}
	if f.silentRoutes[r.route]--; f.silentRoutes[r.route] == 0 {
		delete(f.silentRoutes, r.route)
	}
}
