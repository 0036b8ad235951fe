package qps

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
)

// arrivals gives each message's first delivery, by id.
func (w *world) arrivals() map[int]Time {
	first := map[int]Time{}
	for _, d := range w.deliveries {
		for _, l := range d.letters {
			if _, seen := first[l.id]; !seen {
				first[l.id] = d.at
			}
		}
	}
	return first
}

// times gives the times of a key's deliveries, since the epoch.
func (w *world) times(key string) (times []time.Duration) {
	for _, d := range w.deliveries {
		if d.letters[0].spec.Key == key {
			times = append(times, d.at.Sub(epoch))
		}
	}
	return times
}

func (w *world) ids() (ids []int) {
	for _, d := range w.deliveries {
		for _, l := range d.letters {
			ids = append(ids, l.id)
		}
	}
	return ids
}

func (w *world) requireNothingLost(repeats bool) {
	arrived := w.arrivals()
	for _, l := range w.sent {
		at, ok := arrived[l.id]
		_, dropped := w.dropped[l.id]
		require.True(w.t, ok || dropped && l.ttl > 0, "message %d was lost", l.id)
		require.True(w.t, !ok || at >= l.sent.Add(l.spec.Delay), "message %d was early", l.id)
	}
	if !repeats {
		require.Len(w.t, w.ids(), len(w.sent)-len(w.dropped), "repeats")
	}
}

func (w *world) requireOrder() {
	seen, newest := map[int]bool{}, map[string]int{}
	for _, d := range w.deliveries {
		for _, l := range d.letters {
			line := fmt.Sprint(l.spec.Key, "/", l.spec.Priority)
			// If a message was dropped and also arrives, this is a repeat of it.
			_, dropped := w.dropped[l.id]
			if !seen[l.id] && !dropped && !l.spec.LIFO && l.spec.Delay == 0 {
				require.GreaterOrEqual(w.t, l.id, newest[line], "line %s is out of order", line)
				newest[line] = l.id
			}
			seen[l.id] = true
		}
	}
}

type spend struct {
	at Time
	Claim
}

func (w *world) spends() map[limitID][]spend {
	spends := map[limitID][]spend{}
	for _, d := range w.deliveries {
		add := func(id limitID, of func(Spec) Claim) {
			total, stated := of(d.letters[0].spec), 0.0
			for _, l := range d.letters {
				if c := of(l.spec); c.CostStated {
					stated, total.CostStated = stated+c.Cost, true
				}
			}
			if total.CostStated {
				total.Cost = stated
			}
			spends[id] = append(spends[id], spend{d.at, total})
		}
		first := d.letters[0].spec
		add(limitID{name: first.Own.Name}, func(s Spec) Claim { return s.Own })
		for i, c := range first.Shared {
			add(limitID{c.Name, true}, func(s Spec) Claim { return s.Shared[i] })
		}
	}
	return spends
}

// requireLimits checks every span between two releases of every limit, whose
// messages must agree about its pace.
func (w *world) requireLimits() {
	const rounding = 1e-3
	for id, spends := range w.spends() {
		for i, from := range spends {
			spent, allowance := 0.0, from.Burst
			for _, to := range spends[i:] {
				spent, allowance = spent+to.Cost, max(allowance, to.Cost)
				if most := allowance + float64(to.at.Sub(from.at)+slack)/from.Interval; spent > most+rounding {
					require.Failf(w.t, "limit passed", "%v spent %v of %v from %v to %v", id, spent, most, from.at.Sub(epoch), to.at.Sub(epoch))
				}
			}
		}
	}
}

// share is how much of its rate a limit spent, from its first release to its last.
func (w *world) share(id limitID) float64 {
	spends := w.spends()[id]
	var spent float64
	for _, s := range spends[:len(spends)-1] {
		spent += s.Cost * s.Interval
	}
	return spent / float64(spends[len(spends)-1].at.Sub(spends[0].at))
}
