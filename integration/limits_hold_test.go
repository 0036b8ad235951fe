package integration

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// backOff is what a worker does at a 429. It returns a time just before the hold began.
func backOff(r *rig.Rig, name string, length any) time.Duration {
	worker := r.Publisher()
	worker.Exchange, worker.RoutingKey = "qps_control", "hold"
	sent := rig.Now()
	worker.Text("", amqp.Table{"qps-key": name, "qps-hold": length})
	worker.Flush()
	return sent
}

func awaitHeld(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	rig.Await(t, rig.Patience, "the hold on "+name, func() bool { return !keyView(t, r, name).HeldUntil.IsZero() })
}

func arrivedAfter(at time.Duration) func(rig.Arrival) bool {
	return func(a rig.Arrival) bool { return a.At > at }
}

func TestContractHoldStopsABacklogWhichResumesAtItsPace(t *testing.T) {
	t.Parallel()
	const length, bystander = 4 * time.Second, 9
	for name, c := range map[string]struct {
		held    string
		keys    int
		headers amqp.Table
	}{
		"key":          {rig.Key(0), 1, amqp.Table{"qps-rate": "20/s", "qps-burst": 30}},
		"lock":         {"account", 2, amqp.Table{"qps-rate": "20/s", "qps-burst": 30, "qps-delay-lock-key": "account"}},
		"shared limit": {"OpenAI", 2, amqp.Table{"qps-limit-OpenAI": "20/s burst=30"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := running(t)
			source, sink := r.Source(), r.Sink()
			source.SendEach(c.keys, deepBacklog, c.headers)
			awaitReceived(t, r, source.Sent)
			sent := backOff(r, c.held, "4s")
			awaitHeld(t, r, c.held)
			inForce := rig.Now()

			source.RoutingKey = "other"
			r.Queue("other", nil)
			source.SendMany(bystander, 3, delayMs(10))
			r.SinkOn("other").Expect(3)

			var resumed rig.Arrivals
			rig.Await(t, rig.Patience, "the backlog to resume", func() bool {
				resumed = sink.All().Where(arrivedAfter(inForce + rig.Jitter))
				return len(resumed) >= 20
			})
			for i, a := range resumed {
				require.Greater(t, a.At-sent, length+time.Duration(i-1)*50*time.Millisecond-5*time.Millisecond, "message %d after the hold", i)
			}
			got := sink.All()
			assert.Zero(t, got.Audit(len(got)))
		})
	}
}

func TestContractLatestHoldWinsWaitsForAnOwnerAndOutlivesIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	source, sink := r.Source(), r.Sink()
	source.SendEach(3, 3, delayMs(0))
	backOff(r, rig.Key(0), int32(hourMs))
	backOff(r, rig.Key(0), "1")
	sent := backOff(r, rig.Key(1), "100ms")
	backOff(r, rig.Key(1), 7000.0)

	sidecar := r.Start()
	awaitHeld(t, r, rig.Key(1))
	rig.Await(t, rig.Patience, "the key that is not held", func() bool { return len(sink.All().OfKey(2)) == 3 })
	killWhenSettled(sidecar)
	r.Start()
	requireExactly(t, sink, 0, 3, 3)
	assert.Greater(t, sink.All().OfKey(1)[0].At-sent, 7*time.Second)
}

func TestContractBadHoldsGoToTheDeadQueue(t *testing.T) {
	r := running(t)
	lengths := []any{"soon", int32(-1), "1,000", "400d", nil}
	for _, length := range lengths {
		backOff(r, "good", length)
	}
	backOff(r, "", "1h")
	for _, m := range r.Inbox(rig.DeadQueue).Expect(len(lengths) + 1) {
		assert.Contains(t, m.Headers["qps-error"], "qps-hold")
	}
	requireFlowing(t, r)
}

func TestContractWorkersBackFromAnOutageMeetAtMostMaxReady(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source := r.Source()
	r.Queue("batches", nil)
	source.SendEach(3, 30, amqp.Table{"qps-delay": 0, "qps-max-ready": 5})
	sent := source.Sent
	source.RoutingKey = "batches"
	source.SendMany(3, 20, amqp.Table{"qps-delay": 0, "qps-max-ready": 10, "qps-batch-size": 4, "qps-batch-timeout": "1h"})

	awaitWaiting(t, r, source.Sent-5-8)
	killWhenSettled(sidecar)
	require.Equal(t, 5, r.Ready(rig.Destination))
	r.Start()
	time.Sleep(time.Second)
	require.Equal(t, 5, r.Ready(rig.Destination))
	require.Equal(t, 8, r.Ready("batches"), "a batch goes only if all of it fits")

	worker := r.Channel()
	done := 0
	rig.Await(t, rig.Patience, "a slow worker to take some", func() bool {
		d, got, err := worker.Get(rig.Destination, true)
		require.NoError(t, err)
		if got {
			require.Less(t, d.MessageCount, uint32(5), "messages behind the one that the worker took")
			done++
		}
		return done == 20
	})
	r.Sink().Expect(sent - done)
	r.SinkOn("batches").Expect(20)
}
