package integration

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

var newestFirst = amqp.Table{"qps-order": "lifo"}

// requireNewestFirst requires each of n messages once, from the last to the first.
func requireNewestFirst(t *testing.T, got rig.Arrivals, n int) {
	t.Helper()
	for i, a := range got {
		if a.Seq != n-1-i {
			require.Failf(t, "not newest first", "arrival %d of %d is message %d, and should be %d", i, len(got), a.Seq, n-1-i)
		}
	}
	require.Equal(t, n, len(got))
}

func TestContractOrderIsFixedUntilALineIsEmpty(t *testing.T) {
	r := running(t)
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	send := func(orders ...string) {
		whilePaused(t, r, "a", len(orders), func() {
			for i, order := range orders {
				p.Text(string(rune('1'+i)), keyed("a", 10, amqp.Table{"qps-order": order}))
			}
		})
	}
	send("LIFO", "fifo", "")
	assert.Equal(t, []string{"3", "2", "1"}, inbox.Expect(3).Bodies())
	send("fifo", "lifo", "lifo")
	assert.Equal(t, []string{"1", "2", "3"}, inbox.Expect(6)[3:].Bodies())
}

func TestContractLIFONewcomerGoesNextOverAQueuedBacklog(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	headers := keyed(rig.Key(0), 200, newestFirst)
	whilePaused(t, r, rig.Key(0), deepBacklog, func() { source.SendMany(0, deepBacklog, headers) })
	sink.Await(3, rig.Patience)
	r.MustRun("pause", rig.Key(0))
	before := sink.Settle(3, rig.Patience)
	source.SendMany(0, 2, headers)
	awaitWaiting(t, r, source.Sent-len(before))
	r.MustRun("resume", rig.Key(0))

	next := sink.Await(len(before)+3, rig.Patience)[len(before):]
	require.GreaterOrEqual(t, len(next), 3)
	assert.Equal(t, []int{deepBacklog + 1, deepBacklog, deepBacklog - 1 - len(before)}, []int{next[0].Seq, next[1].Seq, next[2].Seq})
}

func TestContractAtScaleLIFOIsExactAcrossRestarts(t *testing.T) {
	n := atScale(t, 3300, 100_000)
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	r.MustRun("pause", rig.Key(0))
	source.SendMany(0, n, amqp.Table{"qps-order": "lifo", "qps-rate": fmt.Sprint(n/3, "/s")})
	awaitWaiting(t, r, n)
	sidecar.Stop()
	sidecar = r.Start()
	r.MustRun("resume", rig.Key(0))
	sink.Await(n/4, rig.Patience)
	sidecar.Stop()
	r.Start()
	requireNewestFirst(t, sink.Settle(n, 3*rig.Patience), n)
	r.AwaitQueues(keyQueues, 0)
}

func TestContractLIFOLosesNothingInACrash(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	const n = 2200
	whilePaused(t, r, rig.Key(0), n, func() { source.SendMany(0, n, amqp.Table{"qps-order": "lifo", "qps-rate": "800/s"}) })
	sink.Await(n/3, rig.Patience)
	sidecar.Kill()
	r.Start()

	got := sink.Settle(n, rig.Patience)
	require.Zero(t, got.Audit(n).Missing)
	// A crash may repeat a few. The first copy of each is still in its place.
	seen := map[int]bool{}
	requireNewestFirst(t, got.Where(func(a rig.Arrival) (first bool) {
		first, seen[a.Seq] = !seen[a.Seq], true
		return first
	}), n)
}
