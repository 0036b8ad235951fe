package shovel

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
)

// clock is the wall clock as it was at the start, moved on by the monotonic
// one, so that a step of the wall clock neither stalls a limit nor frees it.
type clock struct {
	wall    func() time.Time
	origin  qps.Time
	started time.Time
}

func newClock(wall func() time.Time) clock {
	return clock{wall, qps.Time(wall().UnixNano()), time.Now()}
}

func (c clock) now() qps.Time { return c.origin.Add(time.Since(c.started)) }

func (c clock) moment() state.Moment {
	return state.Moment{Steady: c.now(), Wall: qps.Time(c.wall().UnixNano())}
}

// offset is how far the wall clock has been stepped.
func (c clock) offset() time.Duration {
	m := c.moment()
	return m.Wall.Sub(m.Steady)
}

// show is a time for people; the zero Time for none and for Never.
func (c clock) show(t qps.Time) time.Time {
	if t == 0 || t == qps.Never {
		return time.Time{}
	}
	return t.Add(c.offset()).Wall().Round(time.Millisecond)
}

// throttle is when something last happened that should not happen often.
type throttle struct{ last qps.Time }

// due reports whether it may happen now, and takes it that it does.
func (t *throttle) due(now qps.Time, every time.Duration) bool {
	if now.Sub(t.last) < every {
		return false
	}
	t.last = now
	return true
}
