package layers

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

func hostOf(t *testing.T, rawURL string) string {
	parsed, err := url.Parse(rawURL)
	require.NoError(t, err)
	return parsed.Host
}

func addToxic(t *testing.T, proxy *toxiproxy.Proxy, toxic string) {
	_, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
	require.NoError(t, err)
}

const blackHole = `{"type": "timeout", "stream": "upstream", "attributes": {"timeout": 0}}`

func TestDialNamesWhatCannotBeRetried(t *testing.T) {
	t.Parallel()
	r, other := rig.New(t), rig.New(t)
	for remedy, node := range map[string]rig.Endpoints{
		"check the user and password": r.As(r.Username(), "wrong-password"),
		"rabbitmqctl add_vhost":       r.In(rig.UniqueName()),
		"rabbitmqctl set_permissions": other.User(rig.Everything).In(r.Vhost),
		"does not speak TLS":          {AMQP: strings.Replace(r.AMQP, "amqp:", "amqps:", 1)},
	} {
		_, err := wire.Dial(t.Context(), configFor(t, config.Options{}, node), "test")
		requirePermanent(t, err, remedy)
		require.NotContains(t, err.Error(), "wrong-password")
	}
}

func TestDialMayBeRetriedWhenTheBrokerIsAwayOrFull(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	_, err := wire.Dial(t.Context(), configFor(t, config.Options{}, nowhere(t, r.Endpoints)), "test")
	requirePassing(t, err, "check that it is running")

	r.API("PUT", "vhost-limits/{vhost}/max-connections", map[string]int{"value": 0}, nil)
	_, err = wire.Dial(t.Context(), configFor(t, config.Options{}, r.Endpoints), "test")
	requirePassing(t, err, "limit")
}

// The library reports a cut after the greeting as a wrong password.
func TestACutDuringLoginIsNotAWrongPassword(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	proxy, through := rig.Proxy(t, r.AMQP)
	addToxic(t, proxy, `{"type": "limit_data", "stream": "upstream", "attributes": {"bytes": 20}}`)
	_, err := wire.Dial(t.Context(), configFor(t, config.Options{}, rig.Endpoints{AMQP: through}), "test")
	requirePassing(t, err, "cannot reach")
}

func TestDialTriesTheNodesInOrder(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	conn := dial(t, configFor(t, config.Options{}, nowhere(t, r.Endpoints), r.Endpoints, r.Endpoints))
	require.Equal(t, 1, conn.Node)
	require.Equal(t, 5*time.Second, conn.Config.Heartbeat)
	rig.Await(t, rig.Patience, "the connection's name", func() bool {
		var connections []struct {
			Name string `json:"user_provided_name"`
		}
		r.API("GET", "vhosts/{vhost}/connections", nil, &connections)
		return len(connections) == 1 && connections[0].Name == "rabbit-qps test"
	})
}

func TestDialEndsWithItsContextOrTimeout(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	proxy, through := rig.Proxy(t, r.AMQP)
	addToxic(t, proxy, blackHole)

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(100*time.Millisecond, cancel)
	_, err := wire.Dial(ctx, configFor(t, config.Options{}, rig.Endpoints{AMQP: through + "?connection_timeout=60000"}), "test")
	require.ErrorIs(t, err, context.Canceled)

	_, err = wire.Dial(t.Context(), configFor(t, config.Options{}, rig.Endpoints{AMQP: through + "?connection_timeout=100"}), "test")
	requirePassing(t, err, "did not answer")
}

func TestCloseSendsWhatIsWaiting(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	conn := dial(t, configFor(t, config.Options{}, r.Endpoints))
	channel, err := conn.Channel()
	require.NoError(t, err)
	for range 100 {
		require.NoError(t, channel.Publish("", rig.Destination, false, false, amqp.Publishing{}))
	}
	require.NoError(t, conn.Close())
	require.NoError(t, conn.Close())
	r.Inbox(rig.Destination).Expect(100)
}

func TestAStalledBrokerBlocksNeitherPublishNorClose(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	proxy, through := rig.Proxy(t, r.AMQP)
	conn := dial(t, configFor(t, config.Options{}, rig.Endpoints{AMQP: through + "?heartbeat=60"}))
	channel, err := conn.Channel()
	require.NoError(t, err)
	addToxic(t, proxy, `{"type": "bandwidth", "stream": "upstream", "attributes": {"rate": 1}}`)
	body := make([]byte, 1<<20)
	for range 32 { // far more than the kernel's buffers hold
		require.NoError(t, channel.Publish("", rig.Destination, false, false, amqp.Publishing{Body: body}))
	}
	require.ErrorContains(t, conn.Close(), "did not confirm")
	rig.Await(t, rig.Patience, "the library to notice", conn.IsClosed)
}

func TestUndecodableHeadersArriveAsAStub(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"n": deep}
	}
	// The frame's payload is 131,070 bytes, which the broker takes and the library does not.
	const aroundTheValue = 14 + 4 + 7 + 2
	unreadable := []amqp.Table{deep, {"n": make([]any, 8193)}, {"n": strings.Repeat("x", 131070-aroundTheValue)}}
	publisher := r.Publisher()
	publisher.Exchange = ""
	for _, headers := range unreadable {
		publisher.Publish(amqp.Publishing{Headers: headers, MessageId: "m", Body: []byte("body")})
	}
	large := amqp.Table{"n": strings.Repeat("x", 100_000)}
	publisher.Text("fine", large)
	publisher.Flush()

	channel, err := dial(t, configFor(t, config.Options{}, r.Endpoints)).Channel()
	require.NoError(t, err)
	next := func() amqp.Delivery {
		delivery, ok, err := channel.Get(rig.Destination, true)
		require.NoError(t, err)
		require.True(t, ok)
		return delivery
	}
	for _, reason := range []string{"nested", "8192 elements", "frame size"} {
		delivery := next()
		require.Len(t, delivery.Headers, 2)
		require.Contains(t, delivery.Headers[wire.UnreadableHeader], reason)
		require.Equal(t, []byte("\x01n"), delivery.Headers[wire.RawHeadersHeader].([]byte)[:2])
		require.Equal(t, "m", delivery.MessageId)
		require.Equal(t, "body", string(delivery.Body))
	}
	require.Equal(t, large, next().Headers)
}
