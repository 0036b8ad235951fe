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

func TestContractLimitHoldsAndIsUsed(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	const delay = 100 * time.Millisecond
	source.SendEach(3, 50, delayMs(100))
	for _, got := range sink.Expect(source.Sent).ByKey() {
		got.RequireLimit(t, rig.Every(delay))
		// make bench measures the share exactly.
		assert.Less(t, got.MedianGap(), delay*5/4)
	}
	assert.Empty(t, r.QueueNames(keyQueues), "a short wait needs no queue")
}

func TestContractIdlenessEarnsNothing(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.Send(0, delayMs(100))
	sink.Expect(1)
	time.Sleep(time.Second)
	source.SendMany(0, 10, delayMs(100))
	sink.Expect(source.Sent)[1:].RequireLimit(t, rig.Every(100*time.Millisecond))
}

func TestContractNewKeysKeepTheirOrder(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.SendEach(3, 100, delayMs(10))
	sink.Expect(source.Sent)
}

func TestContractBacklogPassesThroughAQueueThatThenGoes(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, deepBacklog, delayMs(10))
	r.AwaitQueues(keyQueues+rig.Key(0), 1)
	source.SendMany(0, 50, delayMs(10))
	sink.Expect(source.Sent).RequireLimit(t, rig.Every(10*time.Millisecond))
	r.AwaitQueues(keyQueues, 0)

	source.SendMany(0, 5, delayMs(10))
	sink.Expect(source.Sent)
}

func TestContractAnyKeyCanHaveAQueue(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	long := strings.Repeat("x", 1023)
	keys := []any{long[:300], long + "1", long + "2", "a\r\nb", "ab", "a/b?c#d%2F", "..", "клиент", []byte{0, 0xff}, 42}
	for i, key := range keys {
		source.SendMany(i, 80, keyed(key, 200))
	}
	r.AwaitQueues(keyQueues, len(keys))
	sink.Expect(source.Sent)
	r.AwaitQueues(keyQueues, 0)
}

func TestContractTwoInstancesShareOneLimit(t *testing.T) {
	r := running(t)
	second := r.Standby()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 50, delayMs(100))
	sink.Expect(source.Sent).RequireLimit(t, rig.Every(100*time.Millisecond))
	assert.NotContains(t, second.Log(), "releasing")
}

func TestContractFreeKeyDoesNotWaitBehindABacklog(t *testing.T) {
	r := rig.New(t)
	r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 10_000, delayMs(1000))
	source.SendMany(1, 1, delayMs(1000))
	rig.Await(t, rig.Patience, "the free key's message", func() bool { return len(sink.All().OfKey(1)) == 1 })
	sink.All().OfKey(0).RequireLimit(t, rig.Every(time.Second))
}

func TestContractSingleUseKeysLeaveNothingBehind(t *testing.T) {
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	var residentMiB []float64
	for range 3 {
		for range 10_000 {
			source.Send(source.Sent, amqp.Table{"qps-delay": 100})
		}
		sink.Expect(source.Sent)
		residentMiB = append(residentMiB, sidecar.Usage().ResidentMiB)
	}
	rig.Await(t, rig.Patience, "every key to be forgotten", func() bool {
		totals := ownerView(t, r).Totals
		return totals.KeysInDebt == 0 && totals.WaitingKeys == 0
	})
	require.Less(t, residentMiB[2], 2*residentMiB[0], "memory after each round: %v", residentMiB)
	assert.Empty(t, r.QueueNames(keyQueues))
}
