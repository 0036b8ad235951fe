package layers

import (
	"bytes"
	"runtime"
	"testing"
	"weak"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestAChannelDoesNotKeepItsLastLargeBody(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	channel, err := dial(t, configFor(t, config.Options{}, r.Endpoints)).Channel()
	require.NoError(t, err)
	deliveries, err := channel.Consume(rig.Destination, "", false, false, false, false, nil)
	require.NoError(t, err)
	for _, size := range []int{1 << 20, 64 << 10, 300_000} {
		body := bytes.Repeat([]byte("x"), size)
		require.NoError(t, channel.Publish("", rig.Destination, false, false, amqp.Publishing{Body: body}))
		delivery := <-deliveries
		require.True(t, bytes.Equal(body, delivery.Body))
		require.NoError(t, delivery.Ack(false))
		received := weak.Make(&delivery.Body[0])
		rig.Await(t, rig.Patience/6, "the body to be freed", func() bool { runtime.GC(); return received.Value() == nil })
		require.NoError(t, channel.Qos(1, 0, false))
	}
	require.NoError(t, channel.Close())
}
