package integration

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

const originalsUnknownQueue = "qps_unknown_queue"

func declareOriginalsExchanges(t *testing.T, ch *amqp.Channel) {
	t.Helper()
	require.NoError(t, ch.ExchangeDeclare("qps_unknown_exchange", "topic", true, false, false, false, nil))
	require.NoError(t, ch.ExchangeDeclare(rig.Exchange, "headers", true, false, false, false, amqp.Table{"alternate-exchange": "qps_unknown_exchange"}))
}

// original lays a vhost out as rabbit-qps-exchange leaves it.
type original struct {
	t  *testing.T
	r  *rig.Rig
	ch *amqp.Channel
}

func leftByOriginal(t *testing.T) original {
	t.Helper()
	r := rig.New(t)
	o := original{t, r, r.Channel()}
	declareOriginalsExchanges(t, o.ch)
	r.Queue(originalsUnknownQueue, amqp.Table{"x-max-length": 10_000_000})
	require.NoError(t, o.ch.QueueBind(originalsUnknownQueue, "#", "qps_unknown_exchange", false, nil))
	return o
}

// keyQueue declares a key's queue, bound once for each form of the key.
func (o original) keyQueue(key string, arguments amqp.Table, forms ...any) {
	o.t.Helper()
	arguments["x-max-length"] = 10_000_000
	// The original's are not durable, wherever the broker still allows that.
	if o.r.TryAPI("PUT", "queues/{vhost}/"+keyQueues+key, amqp.Table{"durable": false, "arguments": arguments}, nil) != nil {
		o.r.Queue(keyQueues+key, arguments)
	}
	for _, form := range forms {
		require.NoError(o.t, o.ch.QueueBind(keyQueues+key, "", rig.Exchange, false, amqp.Table{"qps-key": form}))
	}
}

func (o original) awaitRemoved() {
	o.t.Helper()
	o.r.AwaitQueues(keyQueues, 0)
	o.r.AwaitQueues(originalsUnknownQueue, 0)
	var bindings []struct{ Destination string }
	o.r.API("GET", "exchanges/{vhost}/"+rig.Exchange+"/bindings/source", nil, &bindings)
	assert.Equal(o.t, []struct{ Destination string }{{"qps_ingress"}}, bindings, "each binding slows every publish")
}

func TestContractTakeOverWhileAPublisherRuns(t *testing.T) {
	t.Parallel()
	o := leftByOriginal(t)
	r := o.r
	source, sink := r.Source(), r.Sink()
	send := func() {
		for _, key := range []int{0, 1, 2, 3} { // the original knows no queue for 3
			source.Send(key, delayMs(20))
		}
		source.Send(4, keyed(42, 20))
		source.Send(4, keyed("42", 20))
		source.Flush()
	}
	o.keyQueue(rig.Key(0), amqp.Table{}, rig.Key(0))
	o.keyQueue(rig.Key(1), amqp.Table{"x-max-priority": 10}, rig.Key(1))
	o.keyQueue(rig.Key(2), amqp.Table{}, rig.Key(2))
	o.keyQueue("42", amqp.Table{}, 42, "42")
	o.keyQueue("idle", amqp.Table{}, "idle")
	for range 50 {
		send()
	}
	// Key 2 goes on in the unknown queue, behind what its own queue holds.
	require.NoError(t, o.ch.QueueUnbind(keyQueues+rig.Key(2), "", rig.Exchange, amqp.Table{"qps-key": rig.Key(2)}))

	sidecar := r.Launch("start")
	rig.Await(t, rig.Patience, "the first releases", func() bool {
		send()
		return sink.Count() > 200 || !sidecar.Running()
	})
	for _, got := range sink.Expect(source.Sent).ByKey() {
		got.RequireLimit(t, rig.Every(20*time.Millisecond))
	}
	o.awaitRemoved()
	send()
	sink.Expect(source.Sent)
}

// The publisher here runs flat out, so that some message meets each change of a binding.
func TestContractTakeOverNeitherLosesNorRepeats(t *testing.T) {
	o := leftByOriginal(t)
	o.keyQueue(rig.Key(0), amqp.Table{}, rig.Key(0))
	source, sink := o.r.Source(), o.r.Sink()
	source.Size = rig.StampSize
	sidecar := o.r.Launch("start")
	for end := time.Now().Add(rig.Patience); sink.Count() == 0 && sidecar.Running() && time.Now().Before(end); {
		source.SendEach(2, 1, delayMs(0))
	}
	sink.Expect(source.Sent)
	o.awaitRemoved()
}

func TestContractInitAndCleanLeaveTheTakeOverToStart(t *testing.T) {
	t.Parallel()
	o := leftByOriginal(t)
	r := o.r
	o.keyQueue(rig.Key(0), amqp.Table{}, rig.Key(0))
	source := r.Source()
	source.SendEach(2, 5, delayMs(10))
	r.MustRun("init")
	r.MustRun("clean")
	source.SendEach(2, 5, delayMs(10))
	assert.Equal(t, []int{10, 10, 0}, []int{r.Ready(keyQueues + rig.Key(0)), r.Ready(originalsUnknownQueue), r.Ready("qps_ingress")})

	r.Start()
	r.Sink().Expect(source.Sent)
	o.awaitRemoved()
}

func TestContractTakeOverResumesAfterAStop(t *testing.T) {
	t.Parallel()
	o := leftByOriginal(t)
	o.keyQueue(rig.Key(0), amqp.Table{}, rig.Key(0))
	source, sink := o.r.Source(), o.r.Sink()
	source.SendEach(2, 100, delayMs(50))
	sidecar := o.r.Start()
	sink.Await(20, rig.Patience)
	sidecar.Stop()
	source.SendEach(2, 10, delayMs(50))
	o.r.Start()
	sink.Expect(source.Sent)
	o.awaitRemoved()
}
