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

func TestContractOrdersCombineWithBatchesAndPriorities(t *testing.T) {
	r := running(t)
	inThrees := batched(3, "1h", true)
	ranked := amqp.Table{"qps-max-priority": 5}
	// Messages 1 to 6 are sent; the third and fourth are urgent, where priorities count.
	// Above 4, a quorum queue would itself move them ahead in ingress.
	cases := map[string]struct {
		headers []amqp.Table
		want    []string
	}{
		"lifo-batches":      {[]amqp.Table{newestFirst, inThrees}, []string{"6\n5\n4", "3\n2\n1"}},
		"lifo-priorities":   {[]amqp.Table{newestFirst, ranked}, []string{"4", "3", "6", "5", "2", "1"}},
		"lifo-lock":         {[]amqp.Table{newestFirst, {"qps-delay-lock-key": "lock"}}, []string{"6", "5", "4", "3", "2", "1"}},
		"lifo-shared":       {[]amqp.Table{newestFirst, {"qps-limit-api": "50/s"}}, []string{"6", "5", "4", "3", "2", "1"}},
		"shared-priorities": {[]amqp.Table{ranked, {"qps-limit-api": "50/s"}}, []string{"3", "4", "1", "2", "5", "6"}},
		"shared-batches":    {[]amqp.Table{inThrees, {"qps-limit-api": "50/s cost=2"}}, []string{"1\n2\n3", "4\n5\n6"}},
		"delay-priorities":  {[]amqp.Table{ranked, {"x-delay": 1200}}, []string{"3", "4", "1", "2", "5", "6"}},
		"delay-lifo":        {[]amqp.Table{newestFirst, {"x-delay": 1200}}, []string{"6", "5", "4", "3", "2", "1"}},
		"delay-batches":     {[]amqp.Table{inThrees, {"x-delay": 1200}}, []string{"1\n2\n3", "4\n5\n6"}},
		"exchange-batches":  {[]amqp.Table{inThrees, {"qps-exchange": "amq.direct"}}, []string{"1\n2\n3", "4\n5\n6"}},
	}
	p, ch, inboxes := r.Publisher(), r.Channel(), map[string]*rig.Inbox{}
	// They all name one more limit, which is the gate that holds them back.
	whilePaused(t, r, "gate", 6*len(cases), func() {
		for name, c := range cases {
			r.Queue(name, nil)
			require.NoError(t, ch.QueueBind(name, name, "amq.direct", false, nil))
			inboxes[name] = r.Inbox(name)
			headers := keyed(name, 10, append(c.headers, amqp.Table{"qps-limit-gate": "1000/s"})...)
			for i, priority := range []uint8{0, 0, 4, 4, 0, 0} {
				p.PublishTo(name, amqp.Publishing{Body: fmt.Append(nil, i+1), Priority: priority, Headers: headers})
			}
		}
	})
	for name, c := range cases {
		assert.Equal(t, c.want, inboxes[name].Await(len(c.want)).Bodies(), name)
	}
}

func TestContractLocksAndBatchesSpendFromBurstsAndSharedLimits(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	onLock := amqp.Table{"qps-delay-lock-key": "lock", "qps-rate": hourly, "qps-burst": 7, "qps-cost": 2}
	source.SendMany(0, 2, onLock)
	requireExactly(t, sink, 2)
	source.SendMany(1, 5, onLock)
	// Each batch is one request, and the sum of its messages' tokens.
	inPairs := func(requests, tokens string) amqp.Table {
		return amqp.Table{"qps-batch-size": 2, "qps-batch-timeout": "1h", requests: hourly + " burst=3", tokens: hourly + " burst=100 cost=10"}
	}
	source.SendMany(2, 20, inPairs("qps-limit-requests", "qps-limit-tokens"))
	requireExactly(t, sink, 2, 1, 6)
	source.SendMany(3, 20, inPairs("qps-limit-other-requests", "qps-limit-tokens"))
	requireExactly(t, sink, 2, 1, 6, 4)
}

func TestContractEverythingAtOnceSurvivesCrashes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	require.NoError(t, r.Channel().QueueBind(rig.Destination, "#", "amq.topic", false, nil))
	source.Persistent = true
	for key, more := range []amqp.Table{
		{"qps-exchange": "amq.topic", "qps-order": "lifo"},
		{"qps-max-ready": 10, "qps-delay-lock-key": "lock"},
		{"qps-batch-size": 5, "qps-batch-timeout": 100, "qps-delay-lock-key": "lock", "qps-exchange": "amq.topic"},
	} {
		for i := range 100 {
			source.Priority = uint8(i % 3)
			source.Send(key, keyed(rig.Key(key), 0, more, amqp.Table{
				"qps-rate": "200/s", "qps-burst": 10, "qps-cost": 2, "qps-max-priority": 2, "x-delay": 1200,
				"qps-limit-messages": "80/s burst=5 cost=1", "qps-limit-tokens": "60000/min burst=50 cost=7",
			}))
		}
	}
	source.Flush()
	for crash := 1; crash <= 2; crash++ {
		sink.Await(80*crash, rig.Patience)
		sidecar.Kill()
		sidecar = r.Start()
	}
	got := sink.Settle(source.Sent, rig.Patience)
	assert.Zero(t, got.Audit(source.Sent).Missing)
	assert.GreaterOrEqual(t, got.Latency(0), 1200*time.Millisecond)
	got.RequireLimit(t, rig.Limit{Rate: 80, Burst: 5})
	assert.Zero(t, r.Ready(rig.DeadQueue))
}
