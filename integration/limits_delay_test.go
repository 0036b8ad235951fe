package integration

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractXDelayIsNeverEarlyAndNeverBehindALongerOne(t *testing.T) {
	r := running(t)
	p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
	for _, long := range []any{int64(365 * 24 * hourMs), "1h", int32(70_000)} {
		p.Text("long", amqp.Table{"x-delay": long})
	}
	delays := []int{5500, 4100, 2900, 1000, 300, 0}
	for _, ms := range delays {
		p.Text(fmt.Sprint(ms), amqp.Table{"x-delay": int32(ms)})
	}
	got := inbox.Expect(len(delays))
	assert.Equal(t, []string{"0", "300", "1000", "2900", "4100", "5500"}, got.Bodies())
	for _, ms := range delays {
		m := byBody(got)[fmt.Sprint(ms)]
		assert.GreaterOrEqual(t, m.At.Sub(start), time.Duration(ms)*time.Millisecond)
		assert.Equal(t, amqp.Table{"x-delay": int32(ms)}, m.Headers)
	}
	assert.Equal(t, 3, ownerView(t, r).Totals.Delayed)
}

func TestContractXDelayInEveryFormAndWithNoKeyHasNoLimit(t *testing.T) {
	r := running(t)
	p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
	// At the default pace of a key, these would outlast the test's patience.
	forms, sent := millisecondForms(1500), 0
	for ; sent < 200; sent++ {
		p.Text("", amqp.Table{"X-Delay": forms[sent%len(forms)]})
	}
	assert.GreaterOrEqual(t, inbox.Expect(sent)[0].At.Sub(start), 1500*time.Millisecond)
}

func TestContractXDelaySurvivesACrashAndThenKeepsTheLimit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.Persistent = true
	// They fall due before the crash, while there is no owner, and after it.
	delays := []time.Duration{500 * time.Millisecond, 3500 * time.Millisecond, 17 * time.Second}
	for key, delay := range delays {
		source.SendMany(key, 30, amqp.Table{"x-delay": delay.Milliseconds(), "qps-rate": "20/s"})
	}
	sink.Await(15, rig.Patience)
	killWhenSettled(sidecar)
	r.Start()

	got := sink.Settle(source.Sent, rig.Patience)
	require.Zero(t, got.Audit(source.Sent).Missing)
	for key, delay := range delays {
		assert.GreaterOrEqual(t, got.OfKey(key).Latency(0), delay)
		assert.Zero(t, got.OfKey(key).Excess(rig.Limit{Rate: 20, Burst: 1}, rig.Jitter))
	}
	assert.Zero(t, got.OfKey(2).Audit(30), "those that were not due at the crash")
	assert.Zero(t, got.Audit(source.Sent).Reordered)
}

func TestContractAtScalePendingDelaysCostNoMemory(t *testing.T) {
	pending := atScale(t, 2000, 1_000_000)
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, pending, amqp.Table{"x-delay": "1h"})
	rig.Await(t, 5*rig.Patience, "all to leave memory", func() bool {
		totals := ownerView(t, r).Totals
		return totals.Delayed == pending && totals.MemoryBytes < 64<<10
	})
	if !rig.Race() {
		assert.Less(t, sidecar.Usage().ResidentMiB, 256.0)
	}
	source.SendMany(1, 1, amqp.Table{"x-delay": 1200})
	requireExactly(t, sink, 0, 1)
}
