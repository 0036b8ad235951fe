package backlog_test

import (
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

const (
	ms  = time.Millisecond
	sec = time.Second
)

// exactWorld has punctual timers and a broker that answers at once.
func exactWorld(t *testing.T) *world {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.lateness, w.latency, w.stateLatency = 0, 0, 0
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
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.send(0, 900, 0, amqp.Table{"qps-key": "a", "qps-limit-a": "10/s"})
	w.send(33*ms, 900, 0, amqp.Table{"qps-key": "b", "qps-limit-b": "10/s"})
	w.send(sec, 10, 0, amqp.Table{"qps-key": "both", "qps-limit-a": "10/s cost=3", "qps-limit-b": "10/s cost=3"})
	w.run()
	w.requireLimits()
	require.Less(t, w.times("both")[9], 20*sec)
}

func TestACostlyMessageIsNotStarvedByNewKeys(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	for i := range 600 {
		w.send(time.Duration(i)*90*ms, 1, 0, amqp.Table{"qps-key": i, "qps-limit-a": "10/s burst=20"})
	}
	w.send(30*sec, 1, 0, amqp.Table{"qps-key": "costly", "qps-limit-a": "10/s burst=20 cost=5"})
	w.run()
	require.Less(t, w.times("costly")[0], 45*sec)
}

func TestACostlyKeyIsNotStarvedWhileItsMessageIsParked(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.send(0, 2000, 0, amqp.Table{"qps-key": "cheap", "qps-limit-a": "1/s burst=30"})
	w.send(ms, 3, 0, amqp.Table{"qps-key": "costly", "qps-limit-a": "1/s burst=30 cost=30"})
	w.run()
	require.Less(t, w.times("costly")[2], 240*sec)
}

func TestAHoldEndsAtThePaceNotInABurst(t *testing.T) {
	for name, headers := range map[string]amqp.Table{
		"k":    {"qps-key": "k", "qps-rate": "1/s", "qps-burst": 5},
		"lock": {"qps-key": "k", "qps-rate": "1/s", "qps-burst": 5, "qps-delay-lock-key": "lock"},
		"API":  {"qps-key": "k", "qps-limit-api": "1/s burst=5"},
	} {
		for _, held := range []string{name, "k"} {
			w := exactWorld(t)
			w.steer(0, held, qps.Hold(epoch.Add(time.Minute)))
			w.steer(sec, held, qps.Hold(epoch.Add(2*sec)))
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
	w.steer(time.Minute, "k", qps.Override(header.Pace{Interval: float64(sec), Burst: 1}))
	w.steer(62500*ms, "k", qps.Override(header.Pace{}))
	w.run()
	requireTimes(t, w.times("k"), 0, 61*sec, 62*sec, 63*sec, 63*sec+time.Hour)
}

func TestClearingAnOverrideForgivesNoDebt(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 2, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h"})
	w.steer(10*sec, "k", qps.Override(header.Pace{Interval: float64(30 * time.Minute), Burst: 1}))
	w.steer(20*sec, "k", qps.Override(header.Pace{}))
	w.run()
	requireTimes(t, w.times("k"), 0, 30*time.Minute+10*sec)
}

func TestASharedLimitIsOneThingInAnyLetterCase(t *testing.T) {
	w := exactWorld(t)
	w.steer(0, "OpenAI", qps.Pause(qps.Never))
	w.steer(0, "OPENAI", qps.Override(header.Pace{Interval: float64(time.Hour), Burst: 1}))
	w.send(ms, 3, 0, amqp.Table{"qps-key": "k", "qps-limit-openai": "1/s"})
	w.steer(5*sec, "Openai", qps.Override(header.Pace{Interval: float64(3 * sec), Burst: 1}))
	w.command(time.Minute, func() {
		require.True(t, w.b.Steer("openai", qps.Resume()))
		require.False(t, w.b.Steer("openai", qps.Resume()), "a second resume")
	})
	w.run()
	requireTimes(t, w.times("k"), 60*sec, 63*sec, 66*sec)
}

func TestKeysThatDifferInCaseAreSteeredApart(t *testing.T) {
	w := exactWorld(t)
	w.steer(0, "ACME", qps.Pause(qps.Never))
	w.send(ms, 1, 0, amqp.Table{"qps-key": "ACME"})
	w.send(ms, 1, 0, amqp.Table{"qps-key": "acme"})
	w.steer(sec, "acme", qps.Resume())
	w.steer(time.Minute, "ACME", qps.Resume())
	w.run()
	requireTimes(t, append(w.times("acme"), w.times("ACME")...), ms, time.Minute)
}

func TestLimitsWhoseNamesRunTogetherStayApart(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 2, 0, amqp.Table{"qps-key": "x", "qps-limit-a": "1/s", "qps-limit-bc": "1/s"})
	w.send(0, 2, 0, amqp.Table{"qps-key": "y", "qps-limit-ab": "1/min", "qps-limit-c": "1/min"})
	w.send(0, 2, 0, amqp.Table{"qps-key": "z", "qps-limit-abc": "1/h"})
	w.run()
	requireTimes(t, slices.Concat(w.times("x"), w.times("y"), w.times("z")), 0, sec, 0, time.Minute, 0, time.Hour)
}

func TestAnExpiredMessageSpendsNoToken(t *testing.T) {
	w := exactWorld(t)
	headers := amqp.Table{"qps-key": "k", "qps-delay": "1min"}
	w.send(0, 1, 0, headers)
	w.send(0, 1, 0, headers).ttl = 30 * sec
	w.send(0, 1, 0, headers)
	w.run()
	require.Equal(t, []int{0, 2}, w.ids())
	require.Equal(t, 1, w.expired)
	requireTimes(t, w.times("k"), 0, time.Minute)
}

func TestARefusedMessageGetsItsTokenBack(t *testing.T) {
	w := exactWorld(t)
	w.refuses = func(l *job) bool { return l.spec.Key == "k" && w.now < epoch.Add(time.Minute) }
	w.send(0, 2, 0, amqp.Table{"qps-key": "k", "qps-rate": "1/h"})
	w.send(sec, 1, 0, amqp.Table{"qps-key": "other"})
	w.run()
	w.requireOrder()
	w.requireLimits()
	require.Less(t, w.times("k")[0], time.Minute+2*sec+ms)
	requireTimes(t, w.times("other"), sec)
}

func TestADestinationThatRecoversMeetsNoBurst(t *testing.T) {
	for _, headers := range []amqp.Table{{"qps-limit-api": "20/s"}, {"qps-delay-lock-key": "api", "qps-rate": "20/s"}} {
		w := newWorld(t, 1, backlog.DefaultTuning())
		w.refuses = func(*job) bool { return w.now < epoch.Add(12*sec) }
		for key := range 200 {
			headers["qps-key"] = key
			w.send(0, 1, 0, headers)
		}
		w.run()
		w.requireNothingLost()
		w.requireLimits()
		require.Less(t, w.deliveries[199].at, epoch.Add(25*sec))
	}
}

func TestKeysGetEqualSharesWhileADestinationIsOftenFull(t *testing.T) {
	w := newWorld(t, 1, backlog.DefaultTuning())
	w.working = true
	for key := range 50 {
		w.send(0, 20, 0, amqp.Table{"qps-key": key, "qps-limit-api": fmt.Sprint("13000/s burst=3000 cost=", 1100+8*key), "qps-max-ready": 2})
	}
	w.run()
	w.requireLimits()
	for key := range 50 {
		early := slices.DeleteFunc(w.times(fmt.Sprint(key)), func(at time.Duration) bool { return at > 45*sec })
		require.InDelta(t, 45*13000/50/(1100+8*key), len(early), 1, "key %d", key)
	}
}

func TestAStalledBrokerStoresUpNoBurst(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 500, 0, amqp.Table{"qps-key": "k", "qps-rate": "100/s"})
	w.at(sec, func() { w.stalledUntil = epoch.Add(4 * sec) })
	w.run()
	atOnce := slices.DeleteFunc(w.times("k"), func(at time.Duration) bool { return at < 4*sec || at > 4*sec+50*ms })
	require.Len(t, atOnce, 10)
}

func TestNewerMessagesDoNotResetALIFOBatchsTimeout(t *testing.T) {
	w := exactWorld(t)
	for i := range 6 {
		w.send(time.Duration(i)*400*ms, 1, 0, amqp.Table{"qps-key": "k", "qps-order": "lifo", "qps-batch-size": 100, "qps-delay": 0})
	}
	w.run()
	requireTimes(t, w.times("k"), sec, 2200*ms)
}

func TestABatchsTimeoutOutlivesTheOwner(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 3, 0, amqp.Table{"qps-key": "k", "qps-batch-size": 10, "qps-batch-timeout": "1min"})
	w.at(40*sec, w.crash)
	w.run()
	requireTimes(t, w.times("k"), time.Minute)
}
