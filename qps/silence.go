package qps

import "time"

// silentAfter is how long a release may go unconfirmed before its destination
// is blamed. When the whole broker stalls, the caller stops advancing sooner.
const silentAfter = 1500 * time.Millisecond

// silence keeps a destination that does not answer from stalling a limit for
// the keys that go elsewhere. Only those that go there wait for it.
type silence struct {
	task
	// watched are releases under common limits, oldest first.
	watched []*Release
	routes  map[Route]int
}

func (s *Scheduler) watch(r *Release) {
	if len(s.silence.watched) == 0 {
		s.wakeAt(&s.silence.task, r.at.Add(silentAfter))
	}
	s.silence.watched = append(s.silence.watched, r)
}

func (z *silence) step(s *Scheduler) Time {
	for z.trim(); len(z.watched) > 0; z.trim() {
		r := z.watched[0]
		if at := r.at.Add(silentAfter); at > s.now {
			return at
		}
		r.silent = true
		z.routes[r.Messages[0].Route]++
		for _, c := range r.charges {
			c.limit.silent += c.price
			s.limitChanged(c.limit)
		}
	}
	return Never
}

func (z *silence) trim() {
	for len(z.watched) > 0 && (z.watched[0].confirmed || z.watched[0].silent) {
		z.watched[0], z.watched = nil, z.watched[1:]
	}
}

func (z *silence) confirm(r *Release) {
	if r.confirmed = true; r.silent {
		for _, c := range r.charges {
			c.limit.silent -= c.price
		}
		route := r.Messages[0].Route
		if z.routes[route]--; z.routes[route] == 0 {
			delete(z.routes, route)
		}
	}
	z.trim()
}
