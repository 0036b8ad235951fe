package backlog_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// crowdWorld has room in memory for about a twentieth of a crowd of 5,000.
func crowdWorld(t *testing.T) *world {
	tuning := backlog.DefaultTuning()
	tuning.CacheBytes, tuning.PageBytes, tuning.ReadBytes = 400_000, 16_000, 128_000
	w := newWorld(t, 1, tuning)
	w.readTime, w.latency, w.prefetch = 200*time.Microsecond, 3*ms, 200
	return w
}

// worstLateness is the longest that any message but a key's first came after its key's own limit allowed it.
func (w *world) worstLateness() (worst time.Duration) {
	allowed := map[string]qps.Time{}
	for _, d := range w.deliveries {
		j := d.jobs[0]
		if at, known := allowed[j.spec.Key]; known {
			worst = max(worst, d.at.Sub(max(at, j.joined)))
		}
		allowed[j.spec.Key] = d.at.Add(j.spec.Own.Price())
	}
	return worst
}

func TestACrowdWithMixedRatesIsPunctual(t *testing.T) {
	w := crowdWorld(t)
	for i := range 3 * 5000 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i % 5000, "qps-delay": 40_000 + 61*(i%5000)})
	}
	w.run()
	w.requireNothingLost()
	w.requireOrder()
	require.Less(t, w.worstLateness(), 20*ms)
	require.Zero(t, w.declared)
	require.LessOrEqual(t, w.mostBytes, w.tuning.CacheBytes)
}

func TestACrowdUsesItsCommonLimit(t *testing.T) {
	for _, headers := range []amqp.Table{{"qps-delay-lock-key": "account", "qps-delay": 20}, {"qps-limit-account": "50/s", "qps-rate": "5/s"}} {
		for _, crashAt := range []time.Duration{time.Hour, 70 * sec} {
			w := crowdWorld(t)
			for i := range 2 * 5000 {
				headers["qps-key"] = i / 2
				w.send(0, 1, 0, headers)
			}
			w.send(5*sec, 1, 0, amqp.Table{"qps-key": "free"})
			w.at(crashAt, w.crash)
			w.run()
			w.requireNothingLost()
			w.requireOrder()
			require.Greater(t, w.share(limitID{"account", headers["qps-rate"] != nil}), 0.985)
			require.Less(t, w.bytesWritten/len(w.sent), 1000, "bytes written for each message")
			require.Less(t, w.times("free")[0], 5*sec+slack)
			require.LessOrEqual(t, w.mostBytes, 2*w.tuning.CacheBytes)
		}
	}
}

func TestANewKeyWaitsOneRoundOfACrowd(t *testing.T) {
	w := crowdWorld(t)
	for i := range 600 * 12 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i / 12, "qps-limit-api": "100/s"})
	}
	w.send(15*sec, 1, 0, amqp.Table{"qps-key": "new", "qps-limit-api": "100/s"})
	w.run()
	require.Less(t, w.times("new")[0], 15*sec+6100*ms)
	require.Greater(t, w.share(limitID{"api", true}), 0.99)
}

func TestACrowdWaitsOutAPauseAndThenUsesItsLimit(t *testing.T) {
	w := crowdWorld(t)
	w.steer(0, "account", qps.Pause(qps.Never))
	for i := range 3000 {
		w.send(ms, 1, 0, amqp.Table{"qps-key": i, "qps-limit-account": "100/s"})
	}
	w.at(10*sec, func() { w.pagesWritten = 0 })
	w.at(time.Hour, func() { require.Zero(t, w.pagesWritten, "pages written while it was paused") })
	w.steer(time.Hour, "account", qps.Resume())
	w.run()
	w.requireNothingLost()
	require.Less(t, w.deliveries[2999].at, epoch.Add(time.Hour+30500*ms))
}

func TestADeepBacklogUsesItsLimitWithOrWithoutAQueue(t *testing.T) {
	for _, queues := range []int{1, 0} {
		tuning := backlog.DefaultTuning()
		tuning.MaxKeyQueues = queues
		w := newWorld(t, 1, tuning)
		w.readTime = ms
		w.send(0, 20_000, 0, amqp.Table{"qps-key": "k", "qps-rate": "100/s"})
		w.run()
		w.requireNothingLost()
		w.requireOrder()
		require.Equal(t, queues, w.declared)
		require.Greater(t, w.share(limitID{name: "k"}), 0.999)
	}
}

func TestANewOwnerDoesNotReadAKeyQueue(t *testing.T) {
	w := crowdWorld(t)
	w.steer(0, "k", qps.Pause(qps.Never))
	w.send(ms, 100, 0, amqp.Table{"qps-key": "k", "qps-delay": 1})
	w.send(10*sec, 10_000, 0, amqp.Table{"qps-key": "k", "qps-delay": 1})
	w.at(20*sec, func() {
		w.crash()
		w.pagesWritten = 0
	})
	w.command(22*sec, func() {
		require.Equal(t, 10_100, w.b.Report("k").Waiting)
		require.Less(t, w.pagesWritten, 40, "of about 110")
		w.b.Steer("k", qps.Resume())
	})
	w.run()
	require.Len(t, w.ids(), 10_100)
	w.requireOrder()
}

func TestAKeyGoesOnWhenItsQueueIsPurged(t *testing.T) {
	w := crowdWorld(t)
	w.send(0, 1000, 0, amqp.Table{"qps-key": "k", "qps-rate": "10/s"})
	w.at(10*sec, func() {
		for id := range w.queues {
			if id.Key != "" {
				w.queues[id] = []*storedPage{}
			}
		}
	})
	last := w.send(20*sec, 1, 0, amqp.Table{"qps-key": "k", "qps-rate": "10/s"})
	w.run()
	require.Less(t, len(w.ids()), 500)
	require.Contains(t, w.ids(), last.id)
	w.requireOrder()
}

func TestKeysWithNothingParkedDoNotWaitForANewOwnerToRead(t *testing.T) {
	w := crowdWorld(t)
	for i := range 2 * 5000 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i % 5000, "qps-rate": "1/h"})
	}
	w.at(time.Minute, func() {
		w.latency = 100 * ms
		w.crash()
	})
	w.send(62*sec, 1, 0, amqp.Table{"qps-key": "quiet"})
	w.at(62*sec+ms, func() { require.False(t, w.b.Recovered()) })
	w.run()
	require.Less(t, w.times("quiet")[0], 62*sec+slack)
}

func TestACrashRepeatsMomentsOfABacklog(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.send(0, 20_000, 0, amqp.Table{"qps-key": "k", "qps-rate": "200/s"})
	for i := range 10 {
		w.at(time.Duration(i+1)*7777*ms, w.crash)
	}
	w.run()
	w.requireNothingLost()
	require.LessOrEqual(t, len(w.ids())-len(w.sent), 10*10, "50 ms of traffic for each crash")
}

func TestOverdueDelaysGoInOrderThoughTheyDoNotFitInMemory(t *testing.T) {
	w := crowdWorld(t)
	for range 5000 {
		w.send(0, 1, 0, amqp.Table{"x-delay": 10_000 + w.random.IntN(50_000)})
	}
	w.at(5*sec, func() {
		w.now = w.now.Add(time.Hour)
		w.crash()
	})
	w.run()
	require.Len(t, w.ids(), len(w.sent))
	require.True(t, slices.IsSortedFunc(w.ids(), func(a, b int) int { return int(w.sent[a].joined - w.sent[b].joined) }))
	require.LessOrEqual(t, w.mostBytes, 2*w.tuning.CacheBytes)
}

func TestExpiredMessagesDoNotPileUp(t *testing.T) {
	for _, order := range []string{"fifo", "lifo"} {
		w := newWorld(t, 1, backlog.DefaultTuning())
		for i := range 10_000 {
			w.send(time.Duration(i)*2*ms, 1, 0, amqp.Table{"qps-key": "k", "qps-rate": "10/s", "qps-order": order}).ttl = 3 * sec
		}
		w.at(19*sec, func() { require.InDelta(t, 1500, w.b.Totals().Waiting, 600, order) })
		w.run()
		require.Greater(t, w.share(limitID{name: "k"}), 0.99, order)
	}
}

func TestAPurgeCountsAndDiscardsAllOfAKeyAndOutlivesTheOwner(t *testing.T) {
	w := exactWorld(t)
	headers := amqp.Table{"qps-key": "k", "qps-delay": 700}
	w.send(0, 100, 0, headers)
	w.send(0, 5, 0, amqp.Table{"qps-key": "k", "x-delay": "1h"})
	w.command(20*sec, func() { require.Equal(t, 71+5, w.purge("k")) })
	w.at(20*sec+time.Microsecond, w.crash)
	last := w.send(23*sec, 1, 0, headers)
	w.run()
	require.Equal(t, []int{28, last.id}, w.ids()[28:])
}

func TestAPeekShowsWhatGoesNextAndThenWhatIsDelayed(t *testing.T) {
	w := exactWorld(t)
	w.steer(0, "k", qps.Pause(epoch.Add(time.Minute)))
	for i := range 300 {
		w.send(ms, 1, uint8(i%2), amqp.Table{"qps-key": "k", "qps-max-priority": 1, "qps-delay": 1})
	}
	w.send(ms, 1, 0, amqp.Table{"qps-key": "k", "x-delay": "2h"})
	w.send(ms, 1, 0, amqp.Table{"qps-key": "k", "x-delay": "1h"})
	var peek *backlog.Peek
	var shown []int
	w.command(20*sec, func() { peek = w.b.Peek("k", 400, 10) })
	w.at(21*sec, func() {
		require.True(t, peek.Whole())
		for _, g := range w.b.EndPeek(peek) {
			require.Equal(t, []int{10, 100}, []int{len(g.Body), g.Size})
			shown = append(shown, int(binary.BigEndian.Uint32(g.Head)))
		}
	})
	w.run()
	require.Equal(t, w.ids(), shown)
}

func TestANewOwnerReportsTrulyOnAnyKey(t *testing.T) {
	w := crowdWorld(t)
	for i := range 4000 {
		w.send(0, 1, 0, amqp.Table{"qps-key": fmt.Sprint("user-", i%1000), "qps-limit-api": "1/min"})
	}
	w.at(20*sec, w.crash)
	w.at(25*sec, func() {
		reports, matched := w.b.Largest("user-777", 10)
		require.Equal(t, 1, matched)
		r, totals := reports[0], w.b.Totals()
		require.Equal(t, []int{4, 3999, 1000}, []int{r.Waiting, totals.Waiting, totals.WaitingKeys})
		require.Equal(t, "shared limit api", fmt.Sprint(r.WaitsOn, " ", r.WaitsOnName))
	})
	w.runUntil(epoch.Add(26 * sec))
}

func TestStateIsWrittenInProportionToChange(t *testing.T) {
	w := exactWorld(t)
	w.command(0, func() {
		for i := range 20_000 {
			w.b.Steer(fmt.Sprint(i), qps.Override(header.Pace{Interval: 1e9, Burst: 1}))
		}
	})
	w.at(10*sec, func() { w.stateBytes = 0 })
	for i := range 300 {
		w.steer(time.Duration(11+i)*sec, "one more", qps.Hold(epoch.Add(time.Duration(12+i)*sec)))
	}
	w.runUntil(epoch.Add(320 * sec))
	require.Less(t, w.stateBytes, 300*200)
}
