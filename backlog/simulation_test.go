package backlog_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func TestMain(m *testing.M) {
	// Options on the command line come later, and win.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func drawWorld(t *rapid.T) *world {
	tuning := cramped()
	if rapid.IntRange(0, 3).Draw(t, "roomy") == 3 {
		tuning = backlog.DefaultTuning()
	}
	w := newWorld(t, rapid.Uint64().Draw(t, "seed"), tuning)
	w.prefetch = rapid.SampledFrom([]int{2000, 16}).Draw(t, "prefetch")
	return w
}

// drawFaults makes the broker slow, and sometimes unwilling.
func drawFaults(t *rapid.T, w *world) {
	w.latency = rapid.SampledFrom([]time.Duration{ms, 20 * ms, 300 * ms}).Draw(t, "latency")
	w.stateLatency = rapid.SampledFrom([]time.Duration{ms, 20 * ms, 2 * sec}).Draw(t, "state latency")
	w.refusesQueue = rapid.IntRange(0, 7).Draw(t, "no key queues") == 7
	w.maxStay = rapid.SampledFrom([]time.Duration{0, 0, 0, 10 * time.Minute}).Draw(t, "policy")
	if rapid.IntRange(0, 3).Draw(t, "full queues") == 3 {
		// A refusal by the first tier could reorder a key, if the owner crashed just then.
		w.refusesPage = func(q backlog.Queue) bool { return q != backlog.Queue{} && w.random.IntN(4) == 0 }
	}
}

func drawTime(t *rapid.T, name string, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(0, most.Milliseconds()).Draw(t, name)) * time.Millisecond
}

func drawRate(t *rapid.T, name string) (rate string, burst int) {
	return rapid.SampledFrom([]string{"1000/s", "50/s", "5/s", "1/s", "20/min", "1/min", "10/h"}).Draw(t, name+" rate"),
		rapid.SampledFrom([]int{1, 1, 3, 20}).Draw(t, name+" burst")
}

// drawTraffic sends messages that use every feature, in any mixture. It returns their qps-max-ready.
func drawTraffic(t *rapid.T, w *world) (maxReady int) {
	type pace struct {
		rate  string
		burst int
	}
	paces := map[string]pace{}
	paceOf := func(name string) pace {
		if _, ok := paces[name]; !ok {
			rate, burst := drawRate(t, name)
			paces[name] = pace{rate, burst}
		}
		return paces[name]
	}
	sometimes := func(name string) bool { return rapid.IntRange(0, 3).Draw(t, name) == 3 }
	maxReady, w.working = math.MaxInt, sometimes("max-ready")
	for group := range rapid.IntRange(1, 4).Draw(t, "groups") {
		headers := amqp.Table{"qps-max-priority": 2}
		if w.working {
			maxReady = 6
			headers["qps-max-ready"] = maxReady
		} else if sometimes("exchange") {
			headers["qps-exchange"] = "events"
		}
		lock := rapid.SampledFrom([]string{"", "", "lock", "0-0"}).Draw(t, "lock")
		for _, name := range []string{"a", "b"} {
			if sometimes(name) {
				p := paceOf(name)
				headers["qps-limit-"+name] = fmt.Sprintf("%s burst=%d cost=%d", p.rate, p.burst, rapid.IntRange(0, 4).Draw(t, "cost"))
			}
		}
		if sometimes("batch") {
			headers["qps-batch-size"], headers["qps-batch-timeout"] = rapid.IntRange(2, 12).Draw(t, "size"), drawTime(t, "timeout", time.Minute).String()
		}
		if sometimes("cost") {
			headers["qps-cost"] = rapid.IntRange(0, 5).Draw(t, "cost")
		}
		if sometimes("lifo") {
			headers["qps-order"] = "lifo"
		}
		if sometimes("x-delay") {
			headers["x-delay"] = drawTime(t, "delay", 10*time.Minute).String()
		}
		keys := rapid.SampledFrom([]int{1, 2, 20}).Draw(t, "keys")
		for range rapid.IntRange(1, 4).Draw(t, "waves") {
			at, count := drawTime(t, "at", 30*time.Second), rapid.IntRange(1, 60/keys).Draw(t, "count")
			priority, ttl := rapid.Uint8Range(0, 3).Draw(t, "priority"), sometimes("ttl")
			for k := range keys {
				key := fmt.Sprint(group, "-", k)
				own := lock
				if own == "" {
					own = key
				}
				if own != "lock" && own != "0-0" {
					own = fmt.Sprint("group ", group)
				}
				headers["qps-key"], headers["qps-delay-lock-key"] = key, lock
				headers["qps-rate"], headers["qps-burst"] = paceOf(own).rate, paceOf(own).burst
				if last := w.send(at, count, priority, headers); ttl {
					last.ttl = 3 * time.Second
				}
			}
		}
	}
	return maxReady
}

func TestAnyTrafficKeepsTheGuarantees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		maxReady := drawTraffic(t, w)
		w.run()
		require.LessOrEqual(t, w.mostReady, maxReady)
		w.requireNothingLost()
		w.requireOrder()
		w.requireLimits()
	})
}

func TestAnyTrafficKeepsTheGuaranteesThroughCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		drawFaults(t, w)
		maxReady := drawTraffic(t, w)
		drawCrashes(t, w)
		w.run()
		require.LessOrEqual(t, w.mostReady, maxReady)
		w.requireNothingLost()
		w.requireOrder()
		w.requireLimits()
	})
}

// drawCrashes has each come a few of the broker's answers after some moment, so that it falls among them.
func drawCrashes(t *rapid.T, w *world) {
	for range rapid.IntRange(1, 8).Draw(t, "crashes") {
		answers := rapid.IntRange(1, 60).Draw(t, "answers")
		w.at(drawTime(t, "crash", time.Minute), func() { w.crashAfter = answers })
	}
}

func TestACrashAtEveryStepKeepsTheGuarantees(t *testing.T) {
	for step := 1; ; step++ {
		w := newWorld(t, 1, cramped())
		w.send(0, 45, 0, amqp.Table{"qps-key": "deep", "qps-delay": 500})
		w.send(0, 3, 0, amqp.Table{"qps-key": "slow", "qps-rate": "1/10s"})
		w.send(ms, 3, 0, amqp.Table{"qps-key": "stack", "qps-order": "lifo", "qps-limit-api": "1/s"})
		w.send(ms, 2, 0, amqp.Table{"x-delay": 5000})
		w.send(3*sec, 40, 0, amqp.Table{"qps-key": "deep", "qps-delay": 500})
		w.crashAfter = step
		w.run()
		w.requireNothingLost()
		w.requireOrder()
		w.requireLimits()
		if w.crashes == 0 {
			require.Equal(t, 1, w.declared)
			return
		}
	}
}

func TestACleanStopRepeatsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		drawFaults(t, w)
		drawTraffic(t, w)
		for range rapid.IntRange(1, 5).Draw(t, "stops") {
			w.at(drawTime(t, "stop", time.Minute), w.stop)
		}
		w.run()
		w.requireNothingLost()
		w.requireOrder()
		w.requireLimits()
	})
}

func TestTheLimitsHoldUnderRefusals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		drawFaults(t, w)
		drawTraffic(t, w)
		drawRefusals(t, w)
		w.run()
		w.requireNothingLost()
		w.requireLimits()
	})
}

func drawRefusals(t *rapid.T, w *world) {
	full, odds := epoch.Add(drawTime(t, "full until", time.Minute)), rapid.SampledFrom([]int{3, 1000}).Draw(t, "odds")
	w.refuses = func(*job) bool { return w.now < full && w.random.IntN(odds) > 0 }
}

func TestCommandsLoseNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		drawFaults(t, w)
		drawTraffic(t, w)
		refusals := rapid.Bool().Draw(t, "refusals")
		if refusals {
			drawRefusals(t, w)
		}
		if rapid.Bool().Draw(t, "crashes") {
			drawCrashes(t, w)
		}
		for range rapid.IntRange(0, 6).Draw(t, "commands") {
			name := rapid.SampledFrom([]string{"0-0", "1-0", "1-1", "lock", "A", "b"}).Draw(t, "name")
			at, length := drawTime(t, "at", time.Minute), drawTime(t, "for", time.Minute)
			switch rapid.IntRange(0, 4).Draw(t, "command") {
			case 0:
				w.steer(at, name, qps.Hold(epoch.Add(at+length)))
			case 1:
				w.steer(at, name, qps.Pause(qps.Never))
				w.steer(at+length, strings.ToLower(name), qps.Resume())
				w.steer(at+length, name, qps.Resume())
			case 2:
				w.steer(at, name, qps.Override(header.Pace{Interval: float64(time.Second), Burst: 2}))
				w.steer(at+length, name, qps.Override(header.Pace{}))
			case 3:
				w.command(at, func() { w.purge(name) })
			default:
				w.command(at, func() { w.b.Peek(name, 15, 10); w.b.Report(name); w.b.Largest("", 3) })
			}
		}
		w.run()
		if w.requireNothingLost(); !refusals {
			w.requireOrder()
		}
	})
}

func TestHoldsAreObeyedThroughCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		drawTraffic(t, w)
		name := rapid.SampledFrom([]string{"0-0", "1-1", "lock", "a"}).Draw(t, "name")
		var from, until qps.Time
		w.command(drawTime(t, "at", 30*time.Second), func() {
			from, until = w.now, w.now.Add(40*time.Second)
			w.b.Steer(name, qps.Hold(until))
		})
		// A hold that was not yet stored would be read again.
		w.at(32*time.Second+drawTime(t, "crash", time.Minute), w.crash)
		w.run()
		w.requireLimits()
		for _, d := range w.deliveries {
			spec := d.jobs[0].spec
			named := spec.Key == name || spec.Own.Name == name || slices.ContainsFunc(spec.Shared, func(c header.Claim) bool { return c.Name == name })
			require.False(t, named && from < d.at && d.at < until, "message %d went at %v", d.jobs[0].id, d.at.Sub(epoch))
		}
	})
}

func TestABacklogUsesItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.Uint64().Draw(t, "seed"), backlog.DefaultTuning())
		w.lateness = 4 * time.Millisecond
		perSecond := rapid.SampledFrom([]float64{0.001, 0.05, 1, 30, 700, 5000}).Draw(t, "rate")
		keys, kind := rapid.SampledFrom([]int{1, 7, 150}).Draw(t, "keys"), rapid.SampledFrom([]string{"key", "lock", "shared"}).Draw(t, "kind")
		id := limitID{"limit", kind == "shared"}
		if kind == "key" {
			keys = 1
		}
		for k := range keys {
			headers := amqp.Table{"qps-key": k, "qps-limit-limit": fmt.Sprint(perSecond, "/s")}
			switch kind {
			case "key":
				headers = amqp.Table{"qps-key": "limit", "qps-delay": 1000 / perSecond}
			case "lock":
				headers = amqp.Table{"qps-key": k, "qps-delay-lock-key": "limit", "qps-delay": 1000 / perSecond}
			}
			w.send(0, 600/keys, 0, headers)
		}
		w.run()
		require.Greater(t, w.share(id), 0.99-slack.Seconds()*perSecond/600)
		w.requireOrder()
	})
}

func TestKeysTakeTurnsOnALock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		keys := rapid.IntRange(2, 3).Draw(t, "keys")
		for k := range keys {
			delay := rapid.SampledFrom([]int{20, 500, 20_000}).Draw(t, "delay")
			w.send(0, 20, 0, amqp.Table{"qps-key": k, "qps-delay-lock-key": "lock", "qps-delay": delay})
		}
		w.run()
		turns := make(map[string]int)
		for i, d := range w.deliveries {
			turns[d.jobs[0].spec.Key]++
			require.InDelta(t, float64(i+1)/float64(keys), turns[d.jobs[0].spec.Key], 2, "after %d releases", i+1)
		}
	})
}

func TestKeysGetEqualSharesOfTokens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.Uint64().Draw(t, "seed"), backlog.DefaultTuning())
		costs := rapid.SliceOfN(rapid.SampledFrom([]int{2, 5, 30}), 2, 5).Draw(t, "costs")
		burst := rapid.SampledFrom([]int{1, 10}).Draw(t, "burst")
		for k, cost := range costs {
			headers := amqp.Table{"qps-key": k, "qps-limit-api": fmt.Sprintf("100/s burst=%d cost=%d", burst, cost)}
			if rapid.Bool().Draw(t, "another party") {
				headers["qps-limit-roomy"] = "1e6/s burst=100 cost=1"
			}
			w.send(0, 600/cost, 0, headers)
		}
		w.run()
		w.requireLimits()
		require.Greater(t, w.share(limitID{"api", true}), 0.99)
		tokens := map[string]float64{}
		for _, d := range w.deliveries {
			if spec := d.jobs[0].spec; d.at < epoch.Add(time.Duration(len(costs))*5*time.Second) {
				tokens[spec.Key] += spec.Shared[0].Cost
			}
		}
		require.Len(t, tokens, len(costs))
		for key, spent := range tokens {
			require.InDelta(t, 500, spent, 65, "key %s of %v", key, tokens)
		}
	})
}

func TestAnUrgentMessageGoesNext(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		headers := amqp.Table{"qps-key": "k", "qps-max-priority": 5, "qps-delay": rapid.SampledFrom([]int{100, 30_000}).Draw(t, "delay")}
		w.send(0, 70, 1, headers)
		urgent := w.send(drawTime(t, "at", 6*time.Second)+time.Millisecond, 1, 200, headers)
		w.run()
		next := slices.IndexFunc(w.deliveries, func(d delivery) bool { return d.at >= urgent.joined })
		require.Equal(t, urgent.id, w.deliveries[next].jobs[0].id)
	})
}

func TestLIFOIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		headers := amqp.Table{"qps-key": "k", "qps-order": "lifo", "qps-delay": rapid.SampledFrom([]int{150, 30_000}).Draw(t, "delay")}
		for range rapid.IntRange(1, 5).Draw(t, "waves") {
			w.send(drawTime(t, "at", 20*time.Second), rapid.IntRange(1, 50).Draw(t, "count"), 0, headers)
		}
		w.run()
		w.requireNothingLost()
		arrived := w.arrivals()
		for _, older := range w.sent {
			for _, newer := range w.sent[older.id+1:] {
				require.False(t, newer.joined < arrived[older.id] && arrived[newer.id] > arrived[older.id], "%d went before %d", older.id, newer.id)
			}
		}
	})
}

func TestBatchesFillOrTimeOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		size, timeout := rapid.IntRange(2, 30).Draw(t, "size"), drawTime(t, "timeout", time.Minute)
		for range rapid.IntRange(1, 8).Draw(t, "waves") {
			w.send(drawTime(t, "at", 2*time.Minute), rapid.IntRange(1, 9).Draw(t, "count"), 0,
				amqp.Table{"qps-key": "k", "qps-delay": 0, "qps-batch-size": size, "qps-batch-timeout": timeout.String()})
		}
		w.run()
		w.requireNothingLost()
		w.requireOrder()
		for _, d := range w.deliveries {
			due := d.jobs[0].joined.Add(timeout)
			if len(d.jobs) == size {
				due = min(due, d.jobs[size-1].joined)
			}
			require.LessOrEqual(t, len(d.jobs), size)
			require.GreaterOrEqual(t, d.at, due)
			require.Less(t, d.at, due.Add(50*time.Millisecond))
		}
	})
}

func TestDelaysAreNeverEarlyAndHardlyLate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		for range rapid.IntRange(1, 30).Draw(t, "messages") {
			most := rapid.SampledFrom([]time.Duration{3 * time.Second, time.Minute, header.Year}).Draw(t, "scale")
			w.send(drawTime(t, "at", time.Minute), 1, 0, amqp.Table{"x-delay": drawTime(t, "delay", most).Milliseconds()})
		}
		crashes, lateness := rapid.Bool().Draw(t, "crashes"), 10*time.Millisecond
		if crashes {
			w.at(drawTime(t, "crash", 2*time.Minute), w.crash)
			// What was not yet parked begins its delay again.
			lateness += 2*time.Second + 2*time.Second
		}
		w.run()
		w.requireNothingLost()
		for id, at := range w.arrivals() {
			require.Less(t, at.Sub(w.sent[id].sent)-w.sent[id].spec.Delay, lateness)
		}
	})
}

func TestMaxReadyIsNeverPassed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		most := rapid.IntRange(1, 20).Draw(t, "most")
		for k := range rapid.IntRange(1, 5).Draw(t, "keys") {
			w.send(drawTime(t, "at", 5*time.Second), 15, 0, amqp.Table{
				"qps-key": k, "qps-delay": rapid.SampledFrom([]int{0, 300}).Draw(t, "delay"), "qps-max-ready": most,
				"qps-delay-lock-key": rapid.SampledFrom([]string{"", "lock"}).Draw(t, "lock"), "qps-batch-size": rapid.IntRange(1, 4).Draw(t, "batch"),
			})
		}
		for i := range 100 {
			w.at(20*time.Second+time.Duration(i)*time.Second, func() { w.ready = 0 })
		}
		w.run()
		w.requireNothingLost()
		w.requireOrder()
		require.LessOrEqual(t, w.mostReady, most)
	})
}
