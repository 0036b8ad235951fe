package qps

import (
	"strings"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Wait is what a key waits on.
type Wait uint8

// What a key can wait on.
const (
	WaitsOnNothing Wait = iota
	WaitsOnOwnLimit
	WaitsOnLock
	WaitsOnSharedLimit
	WaitsOnPause
	WaitsOnHold
	WaitsOnBatch
	WaitsOnDestination
	WaitsOnBroker
)

func (w Wait) String() string {
	return [...]string{"", "own limit", "lock", "shared limit", "pause", "hold", "batch", "destination", "broker"}[w]
}

// Report describes one name: a key, a lock or a shared limit.
type Report struct {
	Steering
	// Pace is the one in force, and Source "header", "rule" or "override".
	Pace        header.Pace
	Source      string
	PerSecond   float64
	WaitsOn     Wait
	WaitsOnName string
	// Drained is an estimate; Never if there is none.
	Drained Time
	// Common is true if keys are waiting for a lock or shared limit of this name.
	Common bool
}

// Report describes a name, under which so many messages wait. k is nil for a closed key.
func (s *Scheduler) Report(name string, waiting int, st Standing, k *Key) Report {
	own, shared := limitID{name: name}, limitID{name: strings.ToLower(name), shared: true}
	r := Report{Steering: s.controls.of(own, own.hash()), Drained: s.now}
	if waiting == 0 && (s.limits[shared] != nil || !r.InForce(s.now)) {
		r.Steering = s.controls.of(shared, shared.hash())
	}
	for _, id := range []limitID{own, shared} {
		if l := s.limits[id]; l != nil && l.groups > 0 {
			r.stated(l.stated.Pace, l.stated.Ruled)
			r.PerSecond, r.Common = l.meter.perSecond(s.now), true
		}
	}
	if waiting > 0 {
		s.reportKey(&r, waiting, st, k)
	}
	r.overridden(r.Override)
	if r.Pace.Interval == 0 {
		r.Source = ""
	}
	return r
}

func (s *Scheduler) reportKey(r *Report, waiting int, st Standing, k *Key) {
	m := st.rate.meter(s.now)
	if k != nil {
		m = k.meter
	}
	r.stated(header.Pace{Interval: st.interval, Burst: float64(st.burst)}, st.ruled)
	r.PerSecond, r.WaitsOn = m.perSecond(s.now), st.wait
	if st.wait == WaitsOnNothing {
		r.WaitsOn = WaitsOnBroker
	}
	if k != nil && k.demand.head != nil && st.wait == WaitsOnDestination {
		r.WaitsOnName = k.demand.head.Route.RoutingKey
	}
	f := s.Forecast(st)
	if g := s.groups.byID[st.group]; g != nil {
		at := g.waitsAt
		for i := range g.waiters {
			if l := g.waiters[i].limit; l.Resumes() > max(s.now, at.Resumes()) {
				at = l
			}
		}
		r.WaitsOn, r.WaitsOnName = at.wait(s.now, at.id.wait()), at.id.name
		if g.locked {
			r.overridden(g.waiters[0].limit.Override)
		}
		// The forecast counted the keys ahead by half.
		if ready, _ := g.outlook(s.now); f.Due > ready && f.Due != Never {
			f.Due += f.Due - ready
		}
	}
	// A closed key has not seen what has been asked of it since.
	if r.Resumes() > max(s.now, f.Due-1) {
		r.WaitsOn, r.WaitsOnName, f.Due = r.wait(s.now, r.WaitsOn), "", r.Resumes()
	}
	r.Drained = max(s.now, f.Due.Add(span(float64((waiting-1)/f.Batch)*f.Gap)))
	if r.WaitsOn == WaitsOnDestination {
		r.Drained = Never
	}
}

func (r *Report) stated(pace header.Pace, ruled bool) {
	r.Pace, r.Source = pace, "header"
	if ruled {
		r.Source = "rule"
	}
}

func (r *Report) overridden(override header.Pace) {
	if override.Interval > 0 {
		r.Pace, r.Source = override, "override"
	}
}

func (st Steering) wait(now Time, otherwise Wait) Wait {
	switch {
	case st.PausedUntil > now:
		return WaitsOnPause
	case st.HeldUntil > now:
		return WaitsOnHold
	}
	return otherwise
}

func (id limitID) wait() Wait {
	switch {
	case id.maxReady > 0:
		return WaitsOnDestination
	case id.shared:
		return WaitsOnSharedLimit
	}
	return WaitsOnLock
}
