package integration

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const operatorsPolicy = "policies/{vhost}/operators"

func putOperatorsPolicy(r *rig.Rig, pattern string, definition amqp.Table) {
	r.API("PUT", operatorsPolicy, amqp.Table{"pattern": pattern, "apply-to": "queues", "definition": definition}, nil)
}

func TestContractWaitsOutlastAPolicysExpiry(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"message-ttl", "expires"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			source, sink := r.Source(), r.Sink()
			putOperatorsPolicy(r, ".*", amqp.Table{setting: 6000})
			r.Start()
			source.SendMany(0, 80, delayMs(200))
			source.SendMany(1, 2, delayMs(16_000))
			source.SendMany(2, 5, amqp.Table{"qps-delay": 0, "x-delay": 17_000})
			requireExactly(t, sink, 80, 2, 5)
			// Nothing can keep them while no instance runs.
			awaitProblemOfKind(t, r, problem.Policy)
		})
	}
}

func TestContractDeliveryLimitPolicyLosesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	putOperatorsPolicy(r, "^qps_", amqp.Table{"delivery-limit": 5})
	r.Start("--queue-type", "quorum")
	source, sink := r.Source(), r.Sink()
	const delayed, lifo, peeked = 0, 1, 2
	r.MustRun("pause", rig.Key(peeked))
	source.SendMany(peeked, 50, delayMs(1))
	source.SendMany(lifo, 200, keyed(rig.Key(lifo), 80, newestFirst))
	for range 14 {
		source.SendMany(delayed, 1, amqp.Table{"qps-delay": 0, "x-delay": 17_000})
		time.Sleep(300 * time.Millisecond)
	}
	time.Sleep(longWait - 2*time.Second)
	for range 7 {
		assert.Len(t, shownBodies(t, r, "peek", rig.Key(peeked)), 10)
		// Long enough for the owner to let go of what it showed.
		time.Sleep(1200 * time.Millisecond)
	}
	r.MustRun("resume", rig.Key(peeked))

	got := sink.Settle(source.Sent, rig.Patience/2)
	assert.Equal(t, []int{14, 200, 50}, countByKey(got, 3))
	assert.Zero(t, got.Audit(source.Sent).Missing)
	assert.Zero(t, got.OfKey(peeked).Audit(50))
}

func TestKeyWhoseQueueIsFullStallsNoOther(t *testing.T) {
	r := rig.New(t)
	putOperatorsPolicy(r, "^"+keyQueues, amqp.Table{"max-length": 2, "overflow": "reject-publish"})
	r.Start()
	source, sink := r.Source(), r.Sink()
	fillKeyQueue(t, r, source, 0, keyQueues)
	// More than memory may hold.
	source.Size = 128 << 10
	source.SendMany(0, 1200, delayMs(hourMs))
	source.SendMany(1, 5, delayMs(0))
	requireExactly(t, sink, 1, 5)

	hurry(t, r, rig.Key(0))
	sink.Expect(source.Sent)
	require.Zero(t, r.Ready(rig.DeadQueue))
}

func TestLimitHoldsWhenADestinationStopsRefusing(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string]amqp.Table{
		"shared limit": {"qps-limit-api": "20/s"},
		"lock":         {"qps-delay-lock-key": "account", "qps-rate": "20/s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			putOperatorsPolicy(r, "^"+rig.Destination+"$", amqp.Table{"max-length": 0, "overflow": "reject-publish"})
			r.Start()
			source, sink := r.Source(), r.Sink()
			const keys = 100
			source.SendEach(keys, 1, headers)
			// Long enough for every key to have had a turn.
			time.Sleep(keys*time.Second/20 + time.Second)
			require.Positive(t, ownerView(t, r).Totals.Refused)
			require.Zero(t, sink.Count())
			r.API("DELETE", operatorsPolicy, nil, nil)
			sink.Expect(source.Sent).RequireLimit(t, rig.Limit{Rate: 20, Burst: 1})
		})
	}
}

// The broker tells only the connection that has an exclusive queue how long that is, or whether it exists.
func TestContractRefusalToCountADestinationMakesTheKeyWait(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string]amqp.Table{
		"qps-max-ready": {"qps-max-ready": 5},
		"CC":            {"CC": []any{rig.Destination}},
	} {
		t.Run(name, func(t *testing.T) {
			r := running(t)
			worker := r.Channel()
			ready := func() int {
				q, err := worker.QueueDeclare("private", false, false, true, false, nil)
				require.NoError(t, err)
				return q.Messages
			}
			ready()
			const n = 20
			p := r.Publisher()
			for i := range n {
				p.PublishTo("private", amqp.Publishing{Body: []byte(strconv.Itoa(i)), Headers: keyed("a", 0, headers)})
			}
			awaitReceived(t, r, n)
			if name == "CC" {
				// That a queue is exclusive shows that it exists, which is all that a CC needs.
				rig.Await(t, rig.Patience, "the messages", func() bool { return ready() == n })
				return
			}
			time.Sleep(settling)
			require.Zero(t, ready(), "messages let through")
			awaitProblemOfKind(t, r, problem.Permission)
			assert.Equal(t, n, keyView(t, r, "a").Waiting)
			assert.Zero(t, r.Ready(rig.DeadQueue))
			requireFlowing(t, r)
		})
	}
}
