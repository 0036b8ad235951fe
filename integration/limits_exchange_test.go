package integration

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// boundInbox declares an exchange if need be, and consumes a new queue that is bound to it.
func boundInbox(t *testing.T, r *rig.Rig, exchange, kind, key string, match amqp.Table) *rig.Inbox {
	t.Helper()
	queue, ch := rig.UniqueName(), r.Channel()
	r.Queue(queue, nil)
	require.NoError(t, ch.ExchangeDeclare(exchange, kind, true, false, false, false, nil))
	require.NoError(t, ch.QueueBind(queue, key, exchange, false, match))
	return r.Inbox(queue)
}

func TestContractDeliveryToEachTypeOfExchange(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		wants := map[*rig.Inbox][]string{
			boundInbox(t, r, "direct", "direct", "eu.paid", nil):                                                 {"direct eu.paid"},
			boundInbox(t, r, "direct", "direct", "us.paid", nil):                                                 {"direct us.paid"},
			boundInbox(t, r, "topic", "topic", "eu.*", nil):                                                      {"topic eu.paid"},
			boundInbox(t, r, "topic", "topic", "#.paid", nil):                                                    {"topic eu.paid", "topic us.paid"},
			boundInbox(t, r, "fanout", "fanout", "", nil):                                                        {"fanout eu.paid", "fanout us.paid"},
			boundInbox(t, r, "fanout", "fanout", "other", nil):                                                   {"fanout eu.paid", "fanout us.paid"},
			boundInbox(t, r, "headers", "headers", "", amqp.Table{"event": "eu.paid", "n": 1}):                   {"headers eu.paid"},
			boundInbox(t, r, "headers", "headers", "", amqp.Table{"x-match": "any", "event": "us.paid", "n": 2}): {"headers us.paid"},
		}
		p, start := r.Publisher(), time.Now()
		sendGate(p, "a", wait)
		for _, exchange := range []string{"direct", "topic", "fanout", "headers"} {
			for _, key := range []string{"eu.paid", "us.paid"} {
				headers := keyed("a", 10, amqp.Table{"qps-exchange": exchange, "event": key, "n": 1})
				p.PublishTo(key, amqp.Publishing{Body: []byte(exchange + " " + key), Headers: headers})
			}
		}
		sendGate(p, "a", 0)
		r.Inbox(rig.Destination).Expect(2)
		for inbox, want := range wants {
			got := inbox.Await(len(want))
			assert.Equal(t, want, got.Bodies())
			for _, m := range got {
				assert.Equal(t, string(m.Body), m.Exchange+" "+m.RoutingKey)
				assert.Greater(t, m.At.Sub(start), wait-10*time.Millisecond)
			}
		}
		assert.Zero(t, r.Ready(rig.DeadQueue))
	})
}

func TestContractUnusableExchangeDisturbsNoOtherMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	ch, source, sink := r.Channel(), r.Source(), r.Sink()
	require.NoError(t, ch.ExchangeDeclare("internal", "fanout", true, false, true, false, nil))
	require.NoError(t, ch.ExchangeDeclare("unbound", "fanout", true, false, false, false, nil))
	require.NoError(t, ch.ExchangeDeclare("deleted", "fanout", true, false, false, false, nil))
	require.NoError(t, ch.QueueBind(rig.Destination, "", "deleted", false, nil))
	require.NoError(t, ch.QueueBind(rig.Destination, rig.Destination, "amq.direct", false, nil))
	source.SendMany(0, 1, amqp.Table{"qps-delay": 0, "qps-exchange": "deleted"})
	sink.Expect(1)
	require.NoError(t, ch.ExchangeDelete("deleted", false, false))

	// Each is between good messages of its own key, and of others.
	unusable := []string{"missing", "internal", "unbound", "deleted", "missing"}
	for _, exchange := range unusable {
		source.SendMany(0, 20, delayMs(0))
		source.Text(exchange, keyed(rig.Key(0), 0, amqp.Table{"qps-exchange": exchange}))
		source.SendMany(1, 20, amqp.Table{"qps-delay": 0, "qps-exchange": "amq.direct"})
	}
	sink.Expect(source.Sent)
	rig.Await(t, rig.Patience, "the dead letters", func() bool { return r.Ready(rig.DeadQueue) == len(unusable) })
	assert.NotContains(t, sidecar.Log(), "connection lost")

	late := boundInbox(t, r, "missing", "fanout", "", nil)
	r.MustRun("dead", "replay", "--reason", `"missing"`)
	assert.Equal(t, []string{"missing", "missing"}, late.Expect(2).Bodies())
	for _, m := range r.Inbox(rig.DeadQueue).Expect(3) {
		assert.Contains(t, m.Headers["qps-error"], string(m.Body))
	}
}
