package integration

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

const stateQueue = "qps_state"

func TestFaultCrashLoopEarnsNothing(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		owner, pause := r.Start(), seededPauses()
		source, sink := r.Source(), r.Sink()
		limits := []amqp.Table{
			{"qps-rate": "1/h"},
			{"qps-rate": "1/h", "qps-burst": 10},
			{"qps-limit-account": "1/h burst=10"},
		}
		crashLoop := func() {
			for range quickOrFull(1, 8) {
				owner.Kill()
				owner = r.Start()
				pause(500 * time.Millisecond)
			}
		}
		requireArrived := func(want ...int) {
			t.Helper()
			got := sink.Settle(want[0]+want[1]+want[2], rig.Patience)
			require.Equal(t, want, []int{len(got.OfKey(0)), len(got.OfKey(1)), len(got.OfKey(2))})
		}
		for key, headers := range limits {
			source.SendMany(key, 5, headers)
		}
		requireArrived(1, 5, 5)
		crashLoop()
		for key, headers := range limits {
			source.SendMany(key, 20, headers)
		}
		requireArrived(1, 10, 10)
		crashLoop()
		// A kill between storing messages and acknowledging them leaves some twice.
		rig.Await(t, rig.Patience, "the rest to be waiting", func() bool { return ownerView(t, r).Totals.Waiting >= source.Sent-21 })
		requireArrived(1, 10, 10)
	})
}

// stateBytes reads the state, which no owner may be using.
func stateBytes(t *testing.T, r *rig.Rig) (total int) {
	ch := r.Channel()
	defer ch.Close()
	for {
		d, ok, err := ch.Get(stateQueue, false)
		require.NoError(t, err)
		if !ok {
			return total
		}
		total += len(d.Body)
	}
}

func TestFaultStateIsSmall(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner, source, sink := r.Start(), r.Source(), r.Sink()
	keys := quickOrFull(200, 2000)

	storedAtRest := func() int {
		// Compaction comes at most every 5 s, and looking at the queue would get in its way.
		time.Sleep(8 * time.Second)
		owner.Stop()
		return stateBytes(t, r)
	}

	source.SendEach(keys, 1, delayMs(4000))
	sink.Expect(source.Sent)
	rig.Await(t, rig.Patience, "the debts to be paid", func() bool { return ownerView(t, r).Totals.KeysInDebt == 0 })
	assert.Less(t, storedAtRest(), 1024, "bytes of state once all debts are paid")
	owner = r.Start()

	// Long names, and eight debts for each, must come to no more than one short one.
	for range 8 {
		for key := range keys {
			source.Send(key, amqp.Table{"qps-key": strings.Repeat("long", 200) + rig.Key(key), "qps-rate": "1/h", "qps-burst": 10})
		}
		source.Flush()
	}
	sink.Expect(source.Sent)
	size := storedAtRest()
	t.Logf("%d bytes of state for %d keys in debt", size, keys)
	assert.Positive(t, size)
	assert.LessOrEqual(t, size, 64*keys)
}

func TestFaultControlsOutliveFailoversAndEndOnTime(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	instances, source, sink := startPair(r), r.Source(), r.Sink()
	const held, paused, heldWithNoOwner, overridden, resumed, length = 0, 1, 2, 3, 4, 12 * time.Second
	began := rig.Now()
	backOff(r, rig.Key(held), length.String())
	r.MustRun("pause", rig.Key(paused), "--for", length.String())
	r.MustRun("limit", rig.Key(overridden), "1/s")
	r.MustRun("pause", rig.Key(resumed))
	r.MustRun("resume", rig.Key(resumed))

	instances.killOwner()
	instances.owner.AwaitLog("releasing")
	instances.standby.Kill()
	instances.owner.Kill()
	source.SendEach(5, 5, delayMs(0))
	heldAgain := backOff(r, rig.Key(heldWithNoOwner), "6s")
	r.Start()

	got := sink.Expect(source.Sent)
	for _, key := range []int{held, paused} {
		assert.Greater(t, got.OfKey(key)[0].At-began, length, "the wait of key %d", key)
	}
	assert.Greater(t, got.OfKey(heldWithNoOwner)[0].At-heldAgain, 6*time.Second)
	got.OfKey(overridden).RequireLimit(t, rig.Every(time.Second))
}

func TestFaultAnsweredOverrideOutlivesTheOwner(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		instances, source, sink := startPair(r), r.Source(), r.Sink()
		for key := range quickOrFull(2, 5) {
			source.Send(key, amqp.Table{"qps-delay": "1h"})
			sink.Await(source.Sent, rig.Patience)
			r.MustRun("limit", rig.Key(key), "100/s")
			instances.killOwner()
			source.Send(key, amqp.Table{"qps-delay": "1h"})
			require.Zero(t, sink.Settle(source.Sent, rig.Patience).Audit(source.Sent).Missing, "the hour's debt came back")
		}
	})
}
