package qps

import (
	"math"
	"time"
)

// Time is Unix nanoseconds on a clock that never steps.
type Time int64

// Never is later than every other Time.
const Never Time = math.MaxInt64

// Add moves a time. Never stays Never.
func (t Time) Add(d time.Duration) Time {
	if t == Never {
		return Never
	}
	return t + Time(d)
}

// Sub is the span from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Wall is the time as people read it.
func (t Time) Wall() time.Time { return time.Unix(0, int64(t)) }
