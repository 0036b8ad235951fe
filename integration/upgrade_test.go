package integration

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// formatOneRelease is the last release that stored a broker message for each waiting one.
const formatOneRelease = "ec00bcf9a50ffda00c9bbe1bcb70325fccade6c8"

// onUpgrades runs a test on both types of queue. old runs the earlier release in the same vhost.
func onUpgrades(t *testing.T, test func(t *testing.T, old, r *rig.Rig)) {
	t.Helper()
	rig.New(t).AtRelease(formatOneRelease) // built before tests that judge timing run beside it
	onBothQueueTypes(t, func(t *testing.T, r *rig.Rig) { test(t, r.AtRelease(formatOneRelease), r) })
}

func formatOneQueues(r *rig.Rig) (names []string) {
	for _, q := range r.Queues() {
		if q.Arguments["qps-kind"] != nil && q.Arguments["qps-format"] == "1" {
			names = append(names, q.Name)
		}
	}
	return names
}

func awaitFormatOneQueuesGone(t *testing.T, r *rig.Rig) {
	t.Helper()
	rig.Await(t, rig.Patience, "the earlier release's queues to be deleted", func() bool { return len(formatOneQueues(r)) == 0 })
}

// sendThroughAnteroom leaves messages as the earlier release did when it could not make queues fast enough.
func sendThroughAnteroom(r *rig.Rig, queueType string, source *rig.Source, key, n int) {
	name := "qps_anteroom"
	arguments := amqp.Table{"x-queue-type": queueType, "qps-format": "1", "qps-kind": "anteroom", "qps-name": "", "qps-priority": "0", "qps-index": "0"}
	if queueType == "quorum" {
		const generation = 1 << 40
		name, arguments["qps-generation"] = name+"_g"+strconv.FormatInt(generation, 36), strconv.Itoa(generation)
	}
	r.Queue(name, arguments)
	source.Exchange, source.RoutingKey = "", name
	for range n {
		now := time.Now().UnixNano()
		envelope := amqp.Table{"v": int8(1), "to": rig.Destination, "at": now, "entered": now}
		if queueType == "quorum" {
			envelope["n"] = now
		}
		source.Send(key, amqp.Table{"qps-delay": 10, "qps-parked": envelope})
	}
	source.Flush()
	source.Exchange, source.RoutingKey = rig.Exchange, rig.Destination
}

func TestUpgradeOpensAllThatWasStored(t *testing.T) {
	onUpgrades(t, func(t *testing.T, old, r *rig.Rig) {
		// The keys below crowdKeys wait behind one shared limit.
		const crowdKeys, each, stacked, xDelay = 300, 42, 2100, 30 * time.Second
		const (
			indebted = crowdKeys + iota
			ranked
			held
			overridden
			lifo
			delayed
			distant
			anteroom
		)
		r.Queue("ruled", nil)
		sidecar := old.Start("--rules", ruleFile(t, `rules: [{name: old, if: 'headers.user == "ann"', then: {key: headers.user, rate: 100/s, to: ruled}}]`))
		queueType := ownerView(t, old).Owner.QueueType
		source, sink, p := r.Source(), r.Sink(), r.Publisher()
		source.Persistent = true
		paused := []string{"account", "ann", rig.Key(ranked), rig.Key(lifo), rig.Key(anteroom)}
		for _, name := range paused {
			old.MustRun("pause", name)
		}
		backOff(r, rig.Key(held), "1h")
		awaitHeld(t, old, rig.Key(held))
		old.MustRun("limit", rig.Key(overridden), "10/s")

		source.SendEach(crowdKeys, 2, amqp.Table{"qps-limit-account": "200/s"})
		source.SendMany(indebted, 5, amqp.Table{"qps-rate": hourly, "qps-burst": 3})
		for i := range each {
			source.Priority = uint8(i % 3)
			source.Send(ranked, amqp.Table{"qps-delay": 10, "qps-max-priority": 2})
			p.Text(strconv.Itoa(i), amqp.Table{"user": "ann"})
		}
		source.Priority = 0
		source.SendMany(held, each, delayMs(10))
		source.SendMany(anteroom, each, delayMs(10))
		source.SendMany(lifo, stacked, amqp.Table{"qps-order": "lifo", "qps-rate": "1000/s"})
		source.SendMany(delayed, each, amqp.Table{"qps-delay": 0, "x-delay": xDelay.Milliseconds()})
		source.SendMany(distant, 2, amqp.Table{"x-delay": "1h"})
		publishNumbered(t, old, "lost", 3, "--delay", "0", "--to", "late")
		awaitReceived(t, old, source.Sent+each+3)
		rig.Await(t, rig.Patience, "all to be stored", func() bool { return ownerView(t, old).Totals.MemoryBytes < 4096 })
		time.Sleep(settling)
		sidecar.Stop()

		sendThroughAnteroom(r, queueType, source, anteroom, 10)
		source.SendMany(anteroom, 10, delayMs(10))
		source.SendMany(overridden, 20, delayMs(0))
		stored := strings.Join(formatOneQueues(r), "\n")
		for _, kind := range []string{`_key_.*_p2`, `_key_.*_s1`, `_overflow_shared_`, `_delay_`, `_anteroom`} {
			require.Regexp(t, regexp.MustCompile(kind), stored, "what the earlier release left")
		}

		r.Start()
		// Only these may go before a command.
		free := func(a rig.Arrival) bool { return a.Key == overridden || a.Key == delayed }
		rig.Await(t, rig.Patience, "the overridden key", func() bool { return len(sink.All().OfKey(overridden)) >= 20 })
		require.Len(t, sink.All().Where(func(a rig.Arrival) bool { return !free(a) }), 3, "messages past a debt, a pause or a hold")
		require.Zero(t, r.Ready("ruled"))

		for _, name := range append(paused, rig.Key(held)) {
			r.MustRun("resume", name)
		}
		const stay = 2 + 2 // of the keys indebted and distant
		got := sink.Settle(source.Sent-stay, rig.Patience)
		inOrder := got.Where(func(a rig.Arrival) bool { return a.Key != ranked && a.Key != lifo })
		assert.Zero(t, inOrder.Audit(source.Sent-stay-each-stacked))
		requireNewestFirst(t, got.OfKey(lifo), stacked)
		assert.Len(t, got.OfKey(ranked), each)
		assert.True(t, slices.IsSortedFunc(got.OfKey(ranked), func(a, b rig.Arrival) int { return each*(b.Seq%3-a.Seq%3) + a.Seq - b.Seq }),
			"by priority, and then by age: %v", got.OfKey(ranked))
		assert.GreaterOrEqual(t, got.OfKey(delayed).Latency(0), xDelay)
		got.OfKey(overridden).RequireLimit(t, rig.Limit{Rate: 10, Burst: 1})
		got.OfKey(lifo).RequireLimit(t, rig.Limit{Rate: 1000, Burst: 1})
		got.Where(func(a rig.Arrival) bool { return a.Key < crowdKeys }).RequireLimit(t, rig.Limit{Rate: 200, Burst: 1})

		ruled := r.Inbox("ruled").Expect(each)
		assert.Equal(t, numberedWhere(each, everyNumber), ruled.Bodies())
		assert.Equal(t, amqp.Table{"user": "ann"}, ruled[0].Headers)
		r.Queue("late", nil)
		r.MustRun("dead", "replay")
		assert.Equal(t, numberedWhere(3, everyNumber), r.Inbox("late").Expect(3).Bodies())

		totals := ownerView(t, r).Totals
		require.Equal(t, []int{2, 2}, []int{totals.Waiting, totals.Delayed}, "waiting and delayed")
		awaitFormatOneQueuesGone(t, r)
	})
}

func TestUpgradeRollsWithOneOwnerAtATime(t *testing.T) {
	onUpgrades(t, func(t *testing.T, old, r *rig.Rig) {
		// The lease passes in the order in which they connect.
		instances := []*rig.Process{old.Start(), old.Standby()}
		tr := newTrial(t, r)
		quorum := ownerView(t, old).Owner.QueueType == "quorum"
		for stopped := range 3 {
			instances = append(instances, r.Standby())
			owner := instances[0]
			instances = instances[1:]
			for _, standby := range instances {
				require.NotContains(t, standby.Log(), "releasing", "a second owner")
			}
			if quorum && stopped < 2 {
				// The earlier release did not keep the order of what it had in memory.
				tr.sufferReordering("SIGTERM", owner.Stop)
			} else {
				tr.suffer("SIGTERM", owner.Stop)
			}
			instances[0].AwaitLog("releasing")
		}
		assert.Zero(t, tr.audit(), "duplicates")
		assert.NotContains(t, instances[1].Log(), "releasing", "a second owner")
		awaitFormatOneQueuesGone(t, r)
	})
}

func TestUpgradeIsNotUndoneByAnEarlierRelease(t *testing.T) {
	onUpgrades(t, func(t *testing.T, old, r *rig.Rig) {
		owner, straggler := r.Start(), old.Standby()
		source, sink := r.Source(), r.Sink()
		source.SendMany(0, 5, delayMs(hourMs))
		awaitWaiting(t, r, 4)
		time.Sleep(settling)
		owner.Stop()
		// It cannot see those that wait, and would let this one pass them.
		source.SendMany(0, 1, delayMs(0))

		require.True(t, straggler.Exited(busyMachine), "the earlier release is still running")
		requireRefusal(t, straggler.Wait(), "newer")
		assert.NotContains(t, straggler.Log(), "releasing")
		r.Start()
		hurry(t, r, rig.Key(0))
		sink.Expect(source.Sent)
	})
}
