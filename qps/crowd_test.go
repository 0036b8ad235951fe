package qps

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestACrowdSharesOneQueueWheneverTheOwnerDies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.Uint64().Draw(t, "seed"), DefaultTuning())
		w.latency = rapid.SampledFrom([]time.Duration{ms, 20 * ms, 200 * ms}).Draw(t, "latency")
		w.checkTime, w.readTime = drawTime(t, "check", sec), drawTime(t, "read", 2*ms)
		const keys = 340
		for i := range 400 {
			// A flood, and then as many as leave.
			w.send(time.Duration(max(i-keys, 0))*300*ms, 1, 0, amqp.Table{"qps-key": i % keys, "qps-delay-lock-key": "account", "qps-delay": 300})
		}
		w.at(w.tuning.MaxWait+drawTime(t, "during hand-over", w.checkTime+2*w.latency+sec), w.crash)
		for range rapid.IntRange(0, 3).Draw(t, "crashes") {
			w.at(drawTime(t, "crash", time.Minute), w.crash)
		}
		w.run()
		w.requireNothingLost(true)
		w.requireOrder()
		w.requireLimits()
		require.Equal(t, 1, w.declared)
	})
}

func TestAPurgedOverflowKeepsWhatComesAfterwards(t *testing.T) {
	for name, crashAt := range map[string]time.Duration{"in doubt": 10100 * ms, "full": 13 * sec} {
		w := newWorld(t, 1, DefaultTuning())
		w.latency, w.checkTime = 50*ms, sec
		send := func(at time.Duration, key int) *letter {
			return w.send(at, 1, 0, amqp.Table{"qps-key": key, "qps-limit-account": "1/s"})
		}
		for key := range 300 {
			send(0, key)
		}
		w.at(crashAt, w.crash)
		purgeAt := crashAt + Settling + 200*ms
		w.at(purgeAt, func() { w.s.Purge("account") })
		later := send(purgeAt+time.Microsecond, 1000)
		w.run()
		require.Contains(t, w.arrivals(), later.id, name)
	}
}
