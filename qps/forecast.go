package qps

import (
	"cmp"
	"math"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Standing is what is known of a key's next release. It has no pointers, so
// that the collector need not look at a million of them.
type Standing struct {
	// due and gap are the key's own part of its Forecast.
	due Time
	// tag and share are its finish tag and the size of its release in its group.
	tag float64
	// interval, burst and ruled are the pace that its next message states.
	interval          float64
	burst, gap, share float32
	// doubt is how much sooner the next release could be if it were cheaper.
	doubt float32
	group uint32
	rate  lastRate
	batch uint16
	wait  Wait
	ruled bool
}

// Standing is up to date after Advance.
func (k *Key) Standing() Standing { return k.standing }

// Known is false until the scheduler has seen the key's next message.
func (st Standing) Known() bool { return st.batch > 0 }

// Reset makes a key due at once, for when it may go sooner than was thought.
// An open key is woken too.
func (s *Scheduler) Reset(st *Standing, k *Key) {
	if k != nil {
		st = &k.standing
		s.Wake(k)
	}
	st.due, st.gap, st.batch = min(st.due, s.now), 0, 0
}

// Filled reports whether a key that waited for its batch to fill now has enough messages.
func (st Standing) Filled(waiting int) bool {
	return st.wait == WaitsOnBatch && waiting >= int(st.batch)
}

// Forecast says how soon a key's messages may go. It errs on the early side.
type Forecast struct {
	// Due is the next release. It is in the past by as much as there is of a burst to spend.
	Due Time
	// Gap is nanoseconds between releases, of Batch messages each.
	Gap   float64
	Batch int
	// Doubt is how much sooner than that the later releases may be.
	Doubt float64
}

// At is the forecast for the message with so many ahead of it. Only the next
// one's price is known, so the rest count half.
func (f Forecast) At(ahead int) Time {
	releases := ahead / f.Batch
	if releases == 0 {
		return f.Due
	}
	return f.Due.Add(span(max(0, float64(releases+1)/2*f.Gap-f.Doubt)))
}

func span(nanoseconds float64) time.Duration {
	return time.Duration(min(nanoseconds, header.LongestDebt))
}

// destinationBurst is how many releases a full destination may suddenly take.
const destinationBurst = 100

// Forecast is for an open or a closed key.
func (s *Scheduler) Forecast(st Standing) Forecast {
	f := Forecast{Due: st.due, Gap: float64(st.gap), Batch: max(1, int(st.batch)), Doubt: float64(st.doubt)}
	if st.group == 0 {
		return f
	}
	g := s.groups.byID[st.group]
	ready, price := g.outlook(s.now)
	// Both are in releases of the usual size.
	ahead, size := 0.0, 1.0
	if g.share > 0 {
		ahead, size = max(0, st.tag-g.front-float64(st.share))/g.share, float64(st.share)/g.share
	}
	// Keys ahead may leave, so they count half.
	f.Due = ready.Add(span(ahead * price / 2))
	f.Gap = max(f.Gap, float64(g.members)*size*price)
	f.Doubt = max(f.Doubt, f.Gap/2)
	if g.waitsAt.id.maxReady > 0 {
		f.Due = f.Due.Add(-span(destinationBurst * price))
	}
	return f
}

// outlook is when the group's limits next allow a release, and the nanoseconds for each after that.
func (g *group) outlook(now Time) (ready Time, price float64) {
	for i := range g.waiters {
		if w := &g.waiters[i]; w.limit.id.maxReady == 0 {
			n := w.limit.need(w.claim)
			price = max(price, float64(n.Price()))
			// A costly key must be at hand whenever a cheap one could go, to keep its turn.
			n.Cost = w.limit.leastCost
			ready = max(ready, n.outlook(now))
		}
	}
	switch {
	case g.waitsAt.id.maxReady > 0:
		price = max(price, g.meter.gap(now))
	case g.waitsAt.groups > 1:
		// Other groups may be taking most of the limit.
		price = max(price, float64(now.Sub(max(g.meter.last, g.waitsAt.Resumes())))/2)
	}
	return cmp.Or(ready, now), price
}

// round is about how long it takes for every member to have a turn.
func (g *group) round(now Time) time.Duration {
	_, price := g.outlook(now)
	return span(float64(g.members) * price)
}

// Survey is to be called with the standing of every key now and then, and
// followed by Surveyed. It finds the gaps that keys leave in a group's tags.
func (s *Scheduler) Survey(st Standing) {
	if st.group == 0 {
		return
	}
	if g := s.groups.byID[st.group]; g.surveyed == 0 || st.tag < g.surveyed {
		g.surveyed = max(st.tag, math.SmallestNonzeroFloat64)
	}
}

// Surveyed ends a round of Survey, and reports whether it has made any forecast earlier.
func (s *Scheduler) Surveyed() (moved bool) {
	for _, g := range s.groups.byID {
		moved = moved || g.surveyed > g.front+2*g.share
		g.front, g.surveyed = max(g.front, g.surveyed), 0
	}
	return moved
}

// Sooner reports whether a key's steering may let it go sooner than its standing says.
func (s *Scheduler) Sooner(name string, st Standing) bool {
	id := limitID{name: name}
	return s.controls.of(id, id.hash()).Resumes() < max(st.due, s.now+1)
}
