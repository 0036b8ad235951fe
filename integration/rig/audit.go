package rig

import (
	"math"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

// Arrival is one message as the destination's consumer saw it.
type Arrival struct {
	Key, Seq int
	// Sent and At are on the clock of Now.
	Sent, At time.Duration
}

// Arrivals are in the order of arrival.
type Arrivals []Arrival

// Where keeps the arrivals that match.
func (as Arrivals) Where(keep func(Arrival) bool) Arrivals {
	return slices.DeleteFunc(slices.Clone(as), func(a Arrival) bool { return !keep(a) })
}

// OfKey keeps one key's arrivals.
func (as Arrivals) OfKey(key int) Arrivals {
	return as.Where(func(a Arrival) bool { return a.Key == key })
}

// ByKey groups the arrivals.
func (as Arrivals) ByKey() map[int]Arrivals {
	groups := map[int]Arrivals{}
	for _, a := range as {
		groups[a.Key] = append(groups[a.Key], a)
	}
	return groups
}

// Audit counts what went wrong. The zero value is a clean run.
type Audit struct {
	// Missing is negative if more messages arrived than were expected.
	Missing    int
	Duplicates int
	// Reordered counts first arrivals that came after a later message of their key.
	Reordered int
}

// Audit checks the arrivals against the number of messages sent.
func (as Arrivals) Audit(sent int) (audit Audit) {
	seen, newest := make(map[[2]int]bool, len(as)), map[int]int{}
	for _, a := range as {
		id := [2]int{a.Key, a.Seq}
		if seen[id] {
			audit.Duplicates++
			continue
		}
		seen[id] = true
		if a.Seq < newest[a.Key] {
			audit.Reordered++
		}
		newest[a.Key] = max(newest[a.Key], a.Seq)
	}
	audit.Missing = sent - len(seen)
	return audit
}

// Limit is a rate in messages per second, and a burst.
type Limit struct{ Rate, Burst float64 }

// Every is the limit of a qps-delay.
func Every(delay time.Duration) Limit { return Limit{Rate: 1 / delay.Seconds(), Burst: 1} }

const (
	// timerSlack is what the guarantee allows for a late timer.
	timerSlack = 5 * time.Millisecond
	// Jitter is how much a busy machine may hold up a released message on its
	// way to the consumer, so that it arrives closer to the next.
	Jitter = 400 * time.Millisecond
)

// Excess is the most messages by which any span passes the limit, when each may have been held up by jitter.
func (as Arrivals) Excess(limit Limit, jitter time.Duration) float64 {
	// A span's excess is the difference of one running figure between its ends.
	worst, lowest := 0.0, math.Inf(1)
	allowed := limit.Burst + limit.Rate*(timerSlack+jitter).Seconds()
	for i, a := range as {
		lead := float64(i) - limit.Rate*a.At.Seconds()
		lowest = min(lowest, lead)
		worst = max(worst, lead-lowest+1-allowed)
	}
	return worst
}

// Early is the most messages by which the arrivals were ahead of the limit,
// counted from when the first was sent. No jitter can excuse that.
func (as Arrivals) Early(limit Limit) (worst float64) {
	start := time.Duration(math.MaxInt64)
	for _, a := range as {
		start = min(start, a.Sent)
	}
	for i, a := range as {
		worst = max(worst, float64(i+1)-limit.Burst-limit.Rate*(a.At-start+timerSlack).Seconds())
	}
	return worst
}

// RequireLimit requires that the arrivals, taken together, kept to the limit.
func (as Arrivals) RequireLimit(t T, limit Limit) {
	t.Helper()
	require.NotEmpty(t, as)
	require.Zero(t, as.Early(limit), "messages ahead of %+v since the first was sent", limit)
	require.Zero(t, as.Excess(limit, Jitter), "messages over %+v in the worst span", limit)
}

// Rate is messages per second from the first one's publish to the last one's arrival.
func (as Arrivals) Rate() float64 {
	if len(as) < 2 {
		return 0
	}
	return float64(len(as)-1) / (as[len(as)-1].At - as[0].Sent).Seconds()
}

// MedianGap is the usual time between arrivals, which a few stalls do not move.
func (as Arrivals) MedianGap() time.Duration { return quantile(as.gaps(), 0.5) }

// LongestGap is the longest time between two arrivals.
func (as Arrivals) LongestGap() time.Duration { return quantile(as.gaps(), 1) }

func (as Arrivals) gaps() (gaps []time.Duration) {
	for i := 1; i < len(as); i++ {
		gaps = append(gaps, as[i].At-as[i-1].At)
	}
	return gaps
}

// Busiest is the most arrivals within any window of the given length.
func (as Arrivals) Busiest(window time.Duration) (most int) {
	first := 0
	for i, a := range as {
		for a.At-as[first].At >= window {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

// Latency is the q-quantile of the time from publish to arrival.
func (as Arrivals) Latency(q float64) time.Duration {
	waits := make([]time.Duration, len(as))
	for i, a := range as {
		waits[i] = a.At - a.Sent
	}
	return quantile(waits, q)
}

func quantile(values []time.Duration, q float64) time.Duration {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(q*float64(len(values)-1))]
}
