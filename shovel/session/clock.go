package session

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// Clock is the wall clock as it was at the start, moved on by the monotonic
// one, so that a step of the wall clock neither stalls a limit nor frees it.
type Clock struct {
	Wall    func() time.Time
	origin  qps.Time
	started time.Time
}

// NewClock starts at the wall clock's time.
func NewClock(wall func() time.Time) Clock {
	return Clock{wall, qps.Time(wall().UnixNano()), time.Now()}
}

// Now never goes back.
func (c Clock) Now() qps.Time { return c.origin.Add(time.Since(c.started)) }

// Step is how far the wall clock has been moved since the start.
func (c Clock) Step() time.Duration { return qps.Time(c.Wall().UnixNano()).Sub(c.Now()) }

// Show is a time for people; the zero Time for none and for Never.
func (c Clock) Show(t qps.Time) time.Time {
	if t == 0 || t == qps.Never {
		return time.Time{}
	}
	return t.Add(c.Step()).Wall().Round(time.Millisecond)
}
