package backlog_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// slack is how far back a release may be dated.
const slack = 5 * time.Millisecond

type limitID struct {
	name   string
	shared bool
}

// arrivals gives each message's first delivery, by id.
func (w *world) arrivals() map[int]qps.Time {
	first := map[int]qps.Time{}
	for _, d := range w.deliveries {
		for _, l := range d.jobs {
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
		if d.jobs[0].spec.Key == key {
			times = append(times, d.at.Sub(epoch))
		}
	}
	return times
}

func (w *world) ids() (ids []int) {
	for _, d := range w.deliveries {
		for _, l := range d.jobs {
			ids = append(ids, l.id)
		}
	}
	return ids
}

// requireNothingLost allows repeats only if there has been a crash.
func (w *world) requireNothingLost() {
	arrived := w.arrivals()
	for _, j := range w.sent {
		at, ok := arrived[j.id]
		require.True(w.t, ok || j.purged || j.ttl >= 0 && w.expired > 0, "message %d was lost", j.id)
		require.True(w.t, !ok || at >= j.sent.Add(j.spec.Delay), "message %d was early", j.id)
	}
	if w.crashes == 0 {
		require.Len(w.t, w.ids(), len(arrived), "repeats")
	}
}

func (w *world) requireOrder() {
	seen, newest := map[int]bool{}, map[string]int{}
	for _, d := range w.deliveries {
		for _, j := range d.jobs {
			line := fmt.Sprint(j.spec.Key, "/", j.spec.Priority)
			// A crash can bring back one that had expired or been purged.
			returned := w.crashes > 0 && (j.ttl >= 0 || j.purged)
			// It also starts again the delay of one that was not yet parked.
			if !seen[j.id] && !returned && !j.spec.LIFO && (j.spec.Delay == 0 || w.crashes == 0) {
				require.GreaterOrEqual(w.t, j.id, newest[line], "line %s is out of order", line)
				newest[line] = j.id
			}
			seen[j.id] = true
		}
	}
}

type spend struct {
	at qps.Time
	header.Claim
}

func (w *world) spends() map[limitID][]spend {
	spends := map[limitID][]spend{}
	for _, d := range w.deliveries {
		add := func(id limitID, of func(header.Spec) header.Claim) {
			total, stated := of(d.jobs[0].spec), 0.0
			for _, l := range d.jobs {
				if c := of(l.spec); c.CostStated {
					stated, total.CostStated = stated+c.Cost, true
				}
			}
			if total.CostStated {
				total.Cost = stated
			}
			spends[id] = append(spends[id], spend{d.at, total})
		}
		first := d.jobs[0].spec
		add(limitID{name: first.Own.Name}, func(s header.Spec) header.Claim { return s.Own })
		for i, c := range first.Shared {
			add(limitID{c.Name, true}, func(s header.Spec) header.Claim { return s.Shared[i] })
		}
	}
	for _, some := range spends {
		slices.SortStableFunc(some, func(a, b spend) int { return cmp.Compare(a.at, b.at) })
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
