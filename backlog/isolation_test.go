package backlog_test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func TestLargeLoadsOfOtherKeysDoNotSlowABacklog(t *testing.T) {
	for name, others := range map[string]func(*world){
		"batches": func(w *world) {
			for range 1000 {
				w.send(0, 1, 0, amqp.Table{"qps-key": "b", "qps-batch-size": 200, "qps-delay": "10s"}).bytes = 1000 + w.random.IntN(1<<20)
			}
		},
		"lifo": func(w *world) {
			for i := range 20 * 200 {
				w.send(0, 1, 0, amqp.Table{"qps-key": i / 200, "qps-order": "lifo"}).bytes = 12_000
			}
		},
		"a full destination": func(w *world) {
			w.ready = 100
			for i := range 40 {
				w.send(0, 1, 0, amqp.Table{"qps-key": i, "qps-max-ready": 5}).bytes = 1 << 20
				w.at(150*sec+time.Duration(i)*sec, func() { w.ready = 0 })
			}
		},
	} {
		w := newWorld(t, 1, backlog.DefaultTuning())
		w.send(0, 1200, 0, amqp.Table{"qps-key": "bystander", "qps-rate": "10/s"})
		others(w)
		w.run()
		w.requireNothingLost()
		require.Greater(t, w.share(limitID{name: "bystander"}), 0.99, name)
		if name == "batches" {
			require.Greater(t, w.share(limitID{name: "b"}), 0.99)
		}
	}
}

func TestKeysThatWaitElsewhereDoNotStopACrowd(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	for i := range 10 {
		w.send(0, 1, 0, amqp.Table{"qps-key": fmt.Sprint("slow", i), "qps-limit-account": "10/s", "qps-limit-slow": "1/h"})
	}
	for i := range 1000 {
		w.send(ms, 1, 0, amqp.Table{"qps-key": i, "qps-limit-account": "10/s"})
	}
	w.run()
	require.Less(t, w.times("999")[0], 101*sec)
}

func TestASilentDestinationStallsOnlyItsOwnKeys(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.silent = func(j *job) bool { return j.spec.Route.RoutingKey == "silent" }
	for i, queue := range []string{"silent", "silent", "work", "work"} {
		w.sendTo(queue, 0, 1, 0, amqp.Table{"qps-key": i, "qps-limit-api": "10/s"})
	}
	w.runUntil(epoch.Add(3 * sec))
	require.Equal(t, []int{2, 3}, w.ids())
	require.Empty(t, w.ingress, "unacknowledged")
}

func TestLargeBodiesStayWithinTheBudget(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.prefetch = 4
	for i := range 600 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i % 60, "qps-delay": 3000}).bytes = []int{1 << 20, 15 << 20, 100}[i%7%3]
	}
	w.run()
	w.requireNothingLost()
	w.requireOrder()
	require.LessOrEqual(t, w.mostBytes, w.tuning.CacheBytes+16<<20)
}

func TestLargeBodiesInTheTiersDrainSoonAfterAnOverride(t *testing.T) {
	for _, latency := range []time.Duration{ms, 30 * ms} {
		w := newWorld(t, 1, backlog.DefaultTuning())
		w.refusesQueue, w.prefetch, w.latency = true, 8, latency
		for range 160 {
			w.send(0, 1, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h"}).bytes = 1 << 20
		}
		w.at(5*sec, func() { w.bytesWritten = 0 })
		w.steer(5*sec, "k", qps.Override(header.Pace{Interval: 1e5, Burst: 1}))
		w.runUntil(epoch.Add(time.Minute))
		require.Len(t, w.ids(), 160)
		w.requireOrder()
		require.Less(t, w.bytesWritten, 4*160<<20)
	}
}
