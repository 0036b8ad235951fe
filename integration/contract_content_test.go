package integration

import (
	"bytes"
	"compress/gzip"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractCombiningKeepsCompressedAndUnlikeBodiesApart(t *testing.T) {
	r := running(t)
	gzipped := func(text string) string {
		var body bytes.Buffer
		w := gzip.NewWriter(&body)
		_, err := w.Write([]byte(text))
		require.NoError(t, err)
		require.NoError(t, w.Close())
		return body.String()
	}
	type content struct{ contentType, encoding, body string }
	const json, text = "application/json", "text/plain"
	sent := []content{
		{json, "gzip", gzipped("1")}, {json, "gzip", gzipped("2")}, {json, "gzip", gzipped("3")},
		{json, "utf-8", "4"}, {json, "utf-8", "5"}, {text, "utf-8", "6"}, {json, "utf-8", "7"},
	}
	p := r.Publisher()
	for _, c := range sent {
		p.Publish(amqp.Publishing{
			Headers: keyed("a", hourMs, batched(len(sent), hourMs, true)), ContentType: c.contentType, ContentEncoding: c.encoding, Body: []byte(c.body),
		})
	}
	want := []content{sent[0], sent[1], sent[2], {json, "utf-8", "4\n5"}, sent[5], sent[6]}
	for i, m := range r.Inbox(rig.Destination).Expect(len(want)) {
		assert.Equal(t, want[i], content{m.ContentType, m.ContentEncoding, string(m.Body)})
	}
}

func TestContractNegativeXDelayIsNoDelay(t *testing.T) {
	r := running(t)
	p := r.Publisher()
	p.Text("overdue", amqp.Table{"x-delay": int32(-3)})
	p.Text("delivered by the plugin", amqp.Table{"x-delay": int64(-hourMs)})
	assert.Equal(t, []string{"overdue", "delivered by the plugin"}, r.Inbox(rig.Destination).Expect(2).Bodies())
}

func TestContractExpirationRunsFromTheEndOfXDelay(t *testing.T) {
	r := running(t)
	const delay, expiration = 6 * time.Second, 5000
	p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
	p.Publish(amqp.Publishing{Headers: amqp.Table{"x-delay": delay.Milliseconds()}, Expiration: strconv.Itoa(expiration)})
	got := inbox.Expect(1)[0]
	assert.GreaterOrEqual(t, got.At.Sub(start), delay)
	remaining, err := strconv.Atoi(got.Expiration)
	require.NoError(t, err)
	assert.LessOrEqual(t, remaining, expiration)
}
