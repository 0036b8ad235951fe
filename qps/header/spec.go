package header

import (
	"math"
	"time"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

// Spec is what a message asks for.
type Spec struct {
	Key string
	// Own is the limit named by the key, or by its lock.
	Own Claim
	// Shared are the qps-limit-<name> limits, sorted by name.
	Shared []Claim
	// Priority is already capped by qps-max-priority.
	Priority int
	Batch    batching.Policy
	// MaxReady is 0 when the destination's length does not matter.
	MaxReady int
	// Counted is the queue whose length that is.
	Counted string
	Route   Route
	// Delay is x-delay.
	Delay time.Duration
	LIFO  bool
	// Unknown lists the qps-* headers that mean nothing.
	Unknown []string
}

// Pace is a rate and a burst.
type Pace struct {
	// Interval is nanoseconds for each token; 0 is no limit.
	Interval float64
	Burst    float64
}

// PerSecond is the rate in tokens, or 0 for no limit.
func (p Pace) PerSecond() float64 {
	if p.Interval == 0 {
		return 0
	}
	return float64(time.Second) / p.Interval
}

// Claim is what a release takes from one limit.
type Claim struct {
	Name string
	Pace
	Cost float64
	// CostStated is false for the default cost, which a batch pays only once.
	CostStated bool
	// Ruled is true when a rule, not a header, set the pace.
	Ruled bool
}

// LongestDebt keeps sums of times far from overflow.
const LongestDebt = float64(20 * Year)

// Price is the limit's time that the claim uses up.
func (c Claim) Price() time.Duration {
	return time.Duration(math.Ceil(min(c.Cost*c.Interval, LongestDebt)))
}

// Headroom is the debt with which the claim may still go. A cost above the
// burst has none, and so waits for a full bucket.
func (c Claim) Headroom() time.Duration {
	return time.Duration(min(max(c.Burst-c.Cost, 0)*c.Interval, LongestDebt))
}

// Route is one destination: a queue, if Exchange is empty.
type Route struct {
	Exchange, RoutingKey string
}
