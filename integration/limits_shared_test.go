package integration

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// atScale is the size of a test that is small, and runs beside others, unless QPS_FAULTS=full.
func atScale(t *testing.T, small, full int) int {
	if fullFaults() {
		return full
	}
	t.Parallel()
	return small
}

func TestContractSharedLimitsAreAllOrNothing(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	const scarce, ample = hourly, hourly + " burst=6"
	source.SendMany(0, 3, amqp.Table{"qps-limit-scarce": scarce, "qps-limit-ample": ample})
	source.SendMany(1, 3, amqp.Table{"qps-rate": hourly, "qps-limit-ample": ample})
	requireExactly(t, sink, 1, 1)
	// The four that wait on another limit have taken nothing from this one, and stand in nobody's way.
	source.SendMany(2, 9, amqp.Table{"QPS-Limit-Ample": ample})
	// A limit's own cost beats the message's, which is otherwise its cost too.
	source.SendMany(3, 9, amqp.Table{"qps-cost": 100, "qps-limit-b": hourly + " burst=6 cost=2"})
	source.SendMany(4, 9, amqp.Table{"qps-cost": 3, "qps-limit-c": hourly + " burst=6"})
	requireExactly(t, sink, 1, 1, 4, 3, 2)
}

func TestContractKeysGetEqualSharesOfASharedLimitsTokens(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	const limit = "200/s"
	whilePaused(t, r, "api", 300+150+60, func() {
		source.SendMany(0, 300, amqp.Table{"qps-limit-api": limit})
		// Needing a second limit, which has plenty, does not change a key's share.
		source.SendMany(1, 150, amqp.Table{"qps-limit-api": limit, "qps-limit-other": "10000/s burst=100"})
		source.SendMany(2, 60, amqp.Table{"qps-limit-api": limit + " cost=5"})
	})
	got := sink.Expect(source.Sent)
	untilOneEnds := countByKey(got[:slices.Index(got, got.OfKey(1)[149])+1], 3)
	assert.InDelta(t, 150, untilOneEnds[0], 15)
	assert.InDelta(t, 150, 5*untilOneEnds[2], 15)

	var tokens rig.Arrivals
	for _, a := range got {
		tokens = append(tokens, slices.Repeat(rig.Arrivals{a}, []int{1, 1, 5}[a.Key])...)
	}
	tokens.RequireLimit(t, rig.Limit{Rate: 200, Burst: 5})
}

func TestContractCostlyMessageIsNotStarvedByCheapOnes(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	// The cheap ones would keep the bucket empty for half a minute.
	source.SendEach(3, 500, amqp.Table{"qps-limit-api": "50/s burst=20"})
	sink.Await(30, rig.Patience)
	source.SendMany(3, 1, amqp.Table{"qps-limit-api": "50/s burst=20 cost=20"})
	source.SendMany(4, 1, amqp.Table{"qps-limit-api": "50/s burst=20 cost=35", "qps-limit-other": "50/s"})
	before := sink.Count()
	var got rig.Arrivals
	rig.Await(t, rig.Patience, "the costly messages", func() bool {
		got = sink.All()
		return len(got.OfKey(3))+len(got.OfKey(4)) == 2
	})
	assert.Less(t, len(got)-before, 500, "cheap messages that went first")
}

func TestContractAtScaleManyKeysBehindOneLimitNeedNoQueue(t *testing.T) {
	keys := atScale(t, 600, 100_000)
	r := rig.New(t)
	r.Start()
	source, sink := r.Source(), r.Sink()
	whilePaused(t, r, "account", 2*keys, func() {
		source.SendEach(keys, 2, amqp.Table{"qps-limit-account": "20000/s"})
		awaitWaiting(t, r, source.Sent)
		time.Sleep(settling)
		requireOnlyFixedQueues(t, r)
	})
	assert.Zero(t, sink.Settle(source.Sent, 5*rig.Patience).Audit(source.Sent))
	requireOnlyFixedQueues(t, r)
}
