package qps

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// exactWorld has punctual timers and a broker that answers at once.
func exactWorld(t *testing.T) *world {
	w := newWorld(t, 1, DefaultTuning())
	w.lateness, w.latency = 0, 0
	return w
}

func requireTimes(t *testing.T, got []time.Duration, want ...time.Duration) {
	t.Helper()
	require.InDeltaSlice(t, want, got, float64(time.Microsecond), "%v", got)
	require.Len(t, got, len(want))
}

func TestEachMessagesOwnDelayFollowsIt(t *testing.T) {
	w := exactWorld(t)
	for _, delay := range []int{100, 0, 30_000, 5, 0} {
		w.send(0, 1, 0, amqp.Table{"qps-key": "k", "qps-delay": delay})
	}
	w.run()
	requireTimes(t, w.times("k"), 0, 100*ms, 100*ms, 30_100*ms, 30_105*ms)
}

func TestIdlenessEarnsOnlyTheBurst(t *testing.T) {
	w := exactWorld(t)
	headers := amqp.Table{"qps-key": "k", "qps-rate": "1/s", "qps-burst": 3}
	w.send(0, 4, 0, headers)
	w.send(time.Hour, 4, 0, headers)
	w.run()
	requireTimes(t, w.times("k"), 0, 0, 0, sec, time.Hour, time.Hour, time.Hour, time.Hour+sec)
}

func TestACostAboveTheBurstGoesWhenFullAndIsPaidOff(t *testing.T) {
	w := exactWorld(t)
	for _, cost := range []int{2, 10, 1} {
		w.send(0, 1, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/s", "qps-burst": 3, "qps-cost": cost})
	}
	w.run()
	requireTimes(t, w.times("k"), 0, 2*sec, 10*sec)
}

func TestACrashLoopEarnsNothing(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 5, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h", "qps-burst": 3})
	for i := range 20 {
		w.at(time.Duration(i+1)*3*sec, w.crash)
	}
	w.run()
	requireTimes(t, w.times("k"), 0, 0, 0, time.Hour, 2*time.Hour)
}

func TestAKeyWaitingForOneLimitSpendsAndBlocksNoOther(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 2, 0, amqp.Table{"qps-key": "slow", "qps-limit-a": "1/s", "qps-limit-b": "1/h"})
	w.send(ms, 3, 0, amqp.Table{"qps-key": "quick", "qps-limit-a": "1/s"})
	w.run()
	requireTimes(t, w.times("slow"), 0, time.Hour)
	requireTimes(t, w.times("quick"), sec, 2*sec, 3*sec)
}

func TestAKeyThatNeedsTwoBusyLimitsIsNotStarved(t *testing.T) {
	w := newWorld(t, 1, DefaultTuning())
	w.send(0, 900, 0, amqp.Table{"qps-key": "a", "qps-limit-a": "10/s"})
	w.send(33*ms, 900, 0, amqp.Table{"qps-key": "b", "qps-limit-b": "10/s"})
	w.send(sec, 10, 0, amqp.Table{"qps-key": "both", "qps-limit-a": "10/s cost=3", "qps-limit-b": "10/s cost=3"})
	w.run()
	w.requireLimits()
	require.Less(t, w.times("both")[9], 20*sec)
}

func TestACostlyMessageIsNotStarvedByNewKeys(t *testing.T) {
	w := newWorld(t, 1, DefaultTuning())
	for i := range 600 {
		w.send(time.Duration(i)*90*ms, 1, 0, amqp.Table{"qps-key": i, "qps-limit-a": "10/s burst=20"})
	}
	w.send(30*sec, 1, 0, amqp.Table{"qps-key": "costly", "qps-limit-a": "10/s burst=20 cost=5"})
	w.run()
	require.Less(t, w.times("costly")[0], 45*sec)
}

func TestAHoldEndsAtThePaceNotInABurst(t *testing.T) {
	for name, headers := range map[string]amqp.Table{
		"k":    {"qps-key": "k", "qps-rate": "1/s", "qps-burst": 5},
		"lock": {"qps-key": "k", "qps-rate": "1/s", "qps-burst": 5, "qps-delay-lock-key": "lock"},
		"API":  {"qps-key": "k", "qps-limit-api": "1/s burst=5"},
	} {
		for _, held := range []string{name, "k"} {
			w := exactWorld(t)
			w.at(0, func() { w.s.Hold(held, epoch.Add(time.Minute)) })
			w.at(sec, func() { w.s.Hold(held, epoch.Add(2*sec)) })
			w.at(20*sec, w.crash)
			w.send(ms, 3, 0, headers)
			w.run()
			requireTimes(t, w.times("k"), 60*sec, 61*sec, 62*sec)
		}
	}
}

func TestAnOverrideAppliesToWhatWaits(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 5, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h"})
	w.at(time.Minute, func() { w.s.Override("k", Pace{Interval: float64(sec), Burst: 1}) })
	w.at(62500*ms, func() { w.s.Override("k", Pace{}) })
	w.run()
	requireTimes(t, w.times("k"), 0, 61*sec, 62*sec, 63*sec, 63*sec+time.Hour)
}

func TestAPurgeEmptiesMemoryAndQueue(t *testing.T) {
	w := exactWorld(t)
	headers := amqp.Table{"qps-key": "k", "qps-delay": 700}
	w.send(0, 100, 0, headers)
	w.at(20*sec, func() { require.Equal(t, 71, w.s.Purge("k")) })
	last := w.send(21*sec, 1, 0, headers)
	w.run()
	require.Len(t, w.dropped, 71)
	require.Equal(t, []int{28, last.id}, w.ids()[28:])
}

func TestAPurgedOverflowForgetsItsKeys(t *testing.T) {
	w := newWorld(t, 1, DefaultTuning())
	for i := range 600 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i, "qps-limit-account": "1/s"})
	}
	w.at(20*sec, func() {
		require.Equal(t, 1, w.s.Report("599").Waiting)
		w.s.Purge("account")
		require.Zero(t, w.s.Report("599").Waiting)
	})
	w.run()
}

func TestAnExpiredMessageSpendsNoToken(t *testing.T) {
	w := exactWorld(t)
	headers := amqp.Table{"qps-key": "k", "qps-delay": "1min"}
	w.send(0, 1, 0, headers)
	w.send(0, 1, 0, headers).ttl = 30 * sec
	w.send(0, 1, 0, headers)
	w.run()
	require.Equal(t, map[int]DropReason{1: Expired}, w.dropped)
	requireTimes(t, w.times("k"), 0, time.Minute)
}

func TestARefusedMessageNeedsNoNewToken(t *testing.T) {
	w := exactWorld(t)
	w.refuses = func(l *letter) bool { return l.spec.Key == "k" && w.now < epoch.Add(time.Minute) }
	w.send(0, 2, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h"})
	w.send(sec, 1, 0, amqp.Table{"qps-key": "other"})
	w.run()
	w.requireOrder()
	w.requireLimits()
	require.Less(t, w.times("k")[0], time.Minute+lastBackoff+ms)
	requireTimes(t, w.times("other"), sec)
}

func TestAStalledBrokerStoresUpNoBurst(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 500, 0, amqp.Table{"qps-key": "k", "qps-rate": "100/s"})
	w.at(sec, func() { w.stalledUntil = epoch.Add(4 * sec) })
	w.run()
	atOnce := slices.DeleteFunc(w.times("k"), func(at time.Duration) bool { return at < 4*sec || at > 4*sec+50*ms })
	require.Len(t, atOnce, 10)
}

func TestManyKeysBehindOneLimitShareOneQueue(t *testing.T) {
	for _, headers := range []amqp.Table{{"qps-delay-lock-key": "account", "qps-delay": 5}, {"qps-limit-account": "200/s", "qps-rate": "5/s"}} {
		w := newWorld(t, 1, DefaultTuning())
		const keys = 10_000
		for i := range 2 * keys {
			headers["qps-key"] = i / 2
			w.send(time.Duration(i)*ms/10, 1, 0, headers)
		}
		w.send(5*sec, 1, 0, amqp.Table{"qps-key": "free"})
		w.run()
		w.requireNothingLost(false)
		w.requireOrder()
		require.Equal(t, 1, w.declared)
		require.Greater(t, w.share(limitID{"account", headers["qps-rate"] != nil}), 0.99)
		require.Less(t, w.times("free")[0], 5*sec+slack)
	}
}

func TestManyKeysBehindAHeldLimitShareOneQueue(t *testing.T) {
	w := newWorld(t, 1, DefaultTuning())
	w.at(0, func() { w.s.Hold("account", epoch.Add(time.Minute)) })
	for i := range 600 {
		w.send(ms, 1, 0, amqp.Table{"qps-key": i, "qps-limit-account": "200/s"})
	}
	w.run()
	w.requireNothingLost(false)
	require.Equal(t, 1, w.declared)
	require.Less(t, w.times("599")[0], 63*sec+100*ms)
}

func TestLargeBodiesStayWithinTheBudget(t *testing.T) {
	w := newWorld(t, 1, DefaultTuning())
	for i := range 2000 {
		w.send(0, 1, 0, amqp.Table{"qps-key": fmt.Sprint(i % 100), "qps-delay": 500}).bytes = 1 << 20
	}
	w.run()
	w.requireNothingLost(false)
	w.requireOrder()
	require.LessOrEqual(t, w.mostBytes, w.tuning.IngressBytes+w.tuning.PulledBytes*5/4+2<<20)
}

func TestQuietKeysFlowWhileManyQueuesAreMade(t *testing.T) {
	for _, crashAt := range []time.Duration{time.Hour, 3 * sec} {
		w := newWorld(t, 1, DefaultTuning())
		w.declareTime = 10 * ms
		const keys = 2000
		for i := range 12 * keys {
			w.send(time.Duration(i)*ms/5, 1, 0, amqp.Table{"qps-key": i % keys, "qps-delay": "20s"}).bytes = 7000
		}
		for i := range 300 {
			w.send(time.Duration(i)*100*ms, 1, 0, amqp.Table{"qps-key": "quiet", "qps-delay": 0})
		}
		w.at(crashAt, w.crash)
		w.run()
		w.requireNothingLost(true)
		w.requireOrder()
		w.requireLimits()
		if crashAt < time.Hour {
			continue
		}
		require.Equal(t, keys+1, w.declared)
		for i, at := range w.times("quiet") {
			require.Less(t, at-time.Duration(i)*100*ms, 100*ms)
		}
		for key := range keys {
			require.Less(t, w.times(fmt.Sprint(key))[11], 223*sec)
		}
	}
}

func TestNewerMessagesDoNotResetALIFOBatchsTimeout(t *testing.T) {
	w := exactWorld(t)
	for i := range 6 {
		w.send(time.Duration(i)*400*ms, 1, 0, amqp.Table{"qps-key": "k", "qps-order": "lifo", "qps-batch-size": 100, "qps-delay": 0})
	}
	w.run()
	requireTimes(t, w.times("k"), sec, 2200*ms)
}

func TestTrafficWithOneDelayIsParkedOnce(t *testing.T) {
	for _, delay := range []time.Duration{3 * sec, 3 * time.Minute, 240 * time.Hour} {
		w := newWorld(t, 1, DefaultTuning())
		for i := range 1000 {
			w.send(time.Duration(i)*delay/300, 1, 0, amqp.Table{"x-delay": delay.Milliseconds()})
		}
		w.run()
		w.requireNothingLost(false)
		require.Equal(t, 1000, w.parks, delay)
		require.True(t, slices.IsSorted(w.ids()), delay)
	}
}

func TestAnAdoptedQueueIsNotUndercounted(t *testing.T) {
	s := New(DefaultTuning(), epoch, epoch)
	s.Adopt(QueueID{Kind: DelayRung}, 1)
	q := s.Advance().Pulls[0].From
	spec, err := header.Read(amqp.Table{"x-delay": 2000}, nil, 0, "work")
	require.NoError(t, err)
	s.Arrive(&Message{Spec: spec, Parcel: &letter{}, Joined: epoch.Add(2 * sec)})
	require.Len(t, s.Advance().Parks, 1)
	s.Pulled(q, []*Message{{Spec: spec, Parcel: &letter{}}, {Spec: spec, Parcel: &letter{}}}, 0)
	require.Equal(t, 1, q.stored)
}
