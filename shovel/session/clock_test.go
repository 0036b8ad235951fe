package session

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASteppedWallClockDoesNotMoveTheSchedulersTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var step time.Duration
		c := NewClock(func() time.Time { return time.Now().Add(step) })
		for _, step = range []time.Duration{time.Hour, -time.Hour} {
			before := c.Now()
			time.Sleep(time.Second)
			require.Equal(t, time.Second, c.Now().Sub(before))
			require.Equal(t, step, c.Step())
			require.WithinDuration(t, c.Wall(), c.Show(c.Now()), 0)
		}
	})
}
