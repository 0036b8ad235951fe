package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// The tests named TestAtScale… are small unless QPS_FAULTS=full.
// They judge memory and speed only without the race detector, which multiplies both.

const promisedMiB = 256.0

func assertMemoryBound(t *testing.T, sidecar *rig.Process) {
	t.Helper()
	if !rig.Race() {
		assert.Less(t, sidecar.Usage().PeakMiB, promisedMiB, "the most MiB in memory")
	}
}

func TestAtScaleLargeBodiesKeepTheMemoryBound(t *testing.T) {
	for _, c := range []struct{ keys, mib int }{{250, 3}, {60, 15}} {
		t.Run(fmt.Sprint(c.mib, " MiB"), func(t *testing.T) {
			keys := atScale(t, 2, c.keys)
			r := rig.New(t)
			sidecar, source, sink := r.Start(), r.Source(), r.Sink()
			// All fall due at once.
			headers := delayMs(quickOrFull(3000, 18_000))
			source.SendEach(keys, 1, headers)
			source.Size = c.mib << 20
			for key := range keys {
				source.SendMany(key, 1, headers)
			}
			sink.Expect(source.Sent)
			requireOneSession(t, sidecar)
			assertMemoryBound(t, sidecar)
			if !rig.Race() {
				rig.Await(t, rig.Patience/2, "memory to be given back", func() bool { return sidecar.Usage().ResidentMiB < promisedMiB/2 })
			}
		})
	}
}

func TestAtScaleLargeBodiesAfterSmallOnesStallNobody(t *testing.T) {
	large := atScale(t, 2, 60)
	r := rig.New(t)
	sidecar := r.Start("--queue-type", "quorum")
	load, source := r.Load(), r.Source()
	quiet := &rig.Feed{First: 100, Keys: 10, Window: 5000, Step: 1, Headers: delayMs(0)}
	load.Add(quiet)
	source.Size = rig.StampSize
	source.SendMany(0, 3000, delayMs(0))
	source.Size = 15 << 20
	for range large {
		source.SendMany(0, 1, delayMs(0))
	}
	rig.Await(t, rig.Patience, "the large bodies", func() bool { return len(load.Arrivals().OfKey(0)) >= source.Sent })

	got := load.Drain()
	assert.Zero(t, got.Audit(len(got)))
	requireOneSession(t, sidecar)
	assertMemoryBound(t, sidecar)
	if !rig.Race() {
		assert.Less(t, got.Where(quiet.Has).Latency(1), 5*time.Second, "the longest wait of a quiet key")
	}
}

func TestAtScalePileInIngressIsReadAtOnce(t *testing.T) {
	keys := atScale(t, 50, 2000)
	r := rig.New(t)
	r.MustRun("init")
	source, sink, began := r.Source(), r.Sink(), time.Now()
	source.SendEach(keys, quickOrFull(100, 200), delayMs(hourMs))
	publishing := time.Since(began)
	source.SendMany(keys, 1, delayMs(0))

	sidecar := r.Start()
	began = time.Now()
	sink.Await(keys+1, 2*rig.Patience)
	reading := time.Since(began)
	sink.Expect(keys + 1)
	awaitWaiting(t, r, source.Sent-keys-1)
	t.Logf("%d messages took %v to publish, and %v to read", source.Sent, publishing, reading)
	assertMemoryBound(t, sidecar)
	if fullFaults() && !rig.Race() {
		// The broker takes about as long to give them out as to take them in.
		assert.Less(t, reading, 2*publishing+settling)
	}
}

// holdMany holds n keys whose names have the prefix, and waits until the owner has read the holds.
func holdMany(t *testing.T, r *rig.Rig, prefix string, n int, length string) {
	t.Helper()
	worker := r.Publisher()
	worker.Exchange, worker.RoutingKey = "qps_control", "hold"
	for key := range n {
		worker.Text("", amqp.Table{"qps-key": prefix + rig.Key(key), "qps-hold": length})
	}
	worker.Flush()
	backOff(r, "last", "1h")
	awaitHeld(t, r, "last")
}

func TestAtScaleOneMoreHoldWritesLittle(t *testing.T) {
	holds := atScale(t, 5000, 120_000)
	r := rig.New(t)
	sidecar := r.Start()
	holdMany(t, r, strings.Repeat("h", 40), holds, "1h")
	// Time for a compaction that those may have earned.
	time.Sleep(6 * time.Second)

	const seconds = 10
	before := sidecar.Written()
	steadily(1, seconds*time.Second, func() { backOff(r, rig.UniqueName(), "1h") })
	assert.Less(t, (sidecar.Written()-before)/seconds, 20<<10, "bytes written in a second")
	rig.Await(t, rig.Patience, "every hold", func() bool { return ownerView(t, r).Matched == holds+1+seconds })
	assertMemoryBound(t, sidecar)
}

func TestAtScaleEndedHoldsAreForgotten(t *testing.T) {
	holds := atScale(t, 1000, 100_000)
	r := rig.New(t)
	sidecar := r.Start()
	holdMany(t, r, strings.Repeat("h", 1000), holds, "2s")
	rig.Await(t, rig.Patience, "the holds to end", func() bool { return ownerView(t, r).Matched == 1 })
	assertMemoryBound(t, sidecar)
}
