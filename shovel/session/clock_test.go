package shovel

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASteppedWallClockDoesNotMoveTheSchedulersTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var step time.Duration
		c := newClock(func() time.Time { return time.Now().Add(step) })
		for _, step = range []time.Duration{time.Hour, -time.Hour} {
			before := c.now()
			time.Sleep(time.Second)
			require.Equal(t, time.Second, c.now().Sub(before))
			require.Equal(t, step, c.offset())
			require.WithinDuration(t, c.wall(), c.show(c.now()), 0)
		}
	})
}
