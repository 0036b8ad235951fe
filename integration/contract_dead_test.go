package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// requireFlowing requires that a good message gets through, and that nothing else has.
func requireFlowing(t *testing.T, r *rig.Rig) {
	t.Helper()
	r.Publisher().Text("good", keyed("good", 0))
	require.Equal(t, []string{"good"}, r.Inbox(rig.Destination).Expect(1).Bodies())
}

func TestContractBadValuesGoToTheDeadQueue(t *testing.T) {
	r := running(t)
	bad := map[string][]any{
		"qps-key":            {strings.Repeat("k", 1025), amqp.Table{"a": "b"}, []any{"a"}},
		"qps-delay":          {"abc", int32(-5), "-5", "1,000", "NaN", "Inf", "10 parsecs", int64(367 * 24 * hourMs), 1e300, []any{int32(1)}},
		"qps-delay-lock-key": {strings.Repeat("k", 1025), amqp.Table{"a": "b"}},
		"qps-max-priority":   {"high", int32(256), int32(-1), "1.5"},
		"qps-durable":        {"maybe", int32(2)},
		"qps-batch-size":     {"ten", int32(10_001), int32(-1), "2.5"},
		"qps-batch-timeout":  {"soon", int32(-1), "9000h"},
		"qps-batch-combine":  {"maybe", int32(-1)},
	}
	type sent struct {
		header string
		value  any
	}
	p, cases := r.Publisher(), map[string]sent{}
	for header, values := range bad {
		for i, value := range values {
			body := fmt.Sprint(header, " ", i)
			cases[body] = sent{header, value}
			p.Publish(amqp.Publishing{Body: []byte(body), MessageId: body, Headers: keyed("a", 0, amqp.Table{header: value})})
		}
	}
	dead := byBody(r.Inbox(rig.DeadQueue).Expect(len(cases)))
	for body, c := range cases {
		m := dead[body]
		assert.Equal(t, body, m.MessageId)
		assert.Equal(t, c.value, m.Headers[c.header], body)
		assert.Contains(t, m.Headers["qps-error"], c.header, body)
		assert.Contains(t, m.Headers["qps-error"], "accepted", body)
		if text := fmt.Sprint(c.value); len(text) < 10 && !strings.ContainsAny(text, "[+") {
			assert.Contains(t, m.Headers["qps-error"], text, body)
		}
	}
	requireFlowing(t, r)
}

func TestContractMessagesWithNoKeyGoToTheDeadQueue(t *testing.T) {
	r := running(t)
	p, keyless := r.Publisher(), []amqp.Table{nil, {"qps-delay": 10}, {"qps-key": ""}, {"qps-key": nil}}
	for _, headers := range keyless {
		p.Text("keyless", headers)
	}
	for _, m := range r.Inbox(rig.DeadQueue).Expect(len(keyless)) {
		assert.Contains(t, m.Headers["qps-error"], "qps-key")
	}
	requireFlowing(t, r)
}

func TestContractDeadLettersNeitherExpireNorFollowCC(t *testing.T) {
	r := running(t)
	p := r.Publisher()
	p.Publish(amqp.Publishing{Expiration: "2000", Headers: keyed("a", "abc", amqp.Table{"CC": []any{rig.Destination}})})
	rig.Await(t, rig.Patience, "the dead letter", func() bool { return r.Ready(rig.DeadQueue) == 1 })
	time.Sleep(2500 * time.Millisecond)
	assert.Empty(t, r.Inbox(rig.DeadQueue).Expect(1)[0].Expiration)
	requireFlowing(t, r)
}

func TestContractMissingDestinationIsReplayable(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		p, inbox := r.Publisher(), r.Inbox(rig.Destination)
		sendGate(p, "a", wait)
		lost := amqp.Publishing{Body: []byte("lost"), MessageId: "m", Headers: keyed("a", "0")}
		p.PublishTo("missing", lost)
		p.Text("found", keyed("a", 0))
		assert.Equal(t, []string{"gate", "found"}, inbox.Expect(2).Bodies())
		rig.Await(t, rig.Patience, "the dead letter", func() bool { return r.Ready(rig.DeadQueue) == 1 })
		assert.Contains(t, r.MustRun("dead", "list"), "missing")

		r.Queue("missing", nil)
		r.MustRun("dead", "replay")
		assert.Equal(t, lost, asSent(r.Inbox("missing").Expect(1)[0]))
		assert.Zero(t, r.Ready(rig.DeadQueue))
	})
}

// The broker returns no message that a CC has routed somewhere.
func TestContractMissingDestinationIsNoticedDespiteCC(t *testing.T) {
	r := running(t)
	r.Queue("copies", nil)
	r.Publisher().PublishTo("missing", amqp.Publishing{Headers: keyed("a", 0, amqp.Table{"CC": []any{"copies"}})})
	assert.Contains(t, r.Inbox(rig.DeadQueue).Expect(1)[0].Headers["qps-error"], "missing")
}

func TestContractOwnQueuesAndExchangesAreNoDestination(t *testing.T) {
	r := running(t)
	p, sent := r.Publisher(), 0
	send := func(name, routingKey string, headers amqp.Table) {
		p.PublishTo(routingKey, amqp.Publishing{Body: []byte(name), Headers: keyed("a", 0, headers)})
		sent++
	}
	for _, queue := range r.QueueNames("qps_") {
		send(queue, queue, nil)
		send(queue, rig.Destination, amqp.Table{"CC": []any{queue}})
	}
	for _, exchange := range []string{"qps_exchange", "qps_unknown_exchange", "qps_control", "qps_admin"} {
		send(exchange, "hold", amqp.Table{"qps-exchange": exchange})
	}
	for _, m := range r.Inbox(rig.DeadQueue).Expect(sent) {
		assert.Contains(t, m.Headers["qps-error"], string(m.Body))
	}
	requireFlowing(t, r)
}

func TestContractDestinationsThatWouldCloseTheChannel(t *testing.T) {
	r := running(t)
	p, routingKeys := r.Publisher(), []string{"", "amq.rabbitmq.reply-to", strings.Repeat("q", 255), "a\r\nb"}
	for _, routingKey := range routingKeys {
		p.PublishTo(routingKey, amqp.Publishing{Headers: keyed("a", 0)})
	}
	r.Inbox(rig.DeadQueue).Expect(len(routingKeys))
	requireFlowing(t, r)
}

func TestContractFullDestinationLosesNothing(t *testing.T) {
	r := running(t)
	r.Queue("full", amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	source := r.Source()
	source.RoutingKey = "full"
	source.SendMany(0, 10, delayMs(10))
	rig.Await(t, rig.Patience, "the destination to fill", func() bool { return r.Ready("full") == 2 })
	source.SendMany(1, 1, delayMs(1000))
	requireFlowing(t, r)
	rig.Await(t, rig.Patience, "refusals", func() bool { return ownerView(t, r).Totals.Refused >= 2 })

	audit := r.SinkOn("full").Settle(source.Sent, rig.Patience).Audit(source.Sent)
	assert.Zero(t, audit.Missing)
	assert.Zero(t, audit.Duplicates)
	assert.Zero(t, r.Ready(rig.DeadQueue))
}

func TestContractUndecodableHeadersGoToTheDeadQueue(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	want := strings.Fields(python(t, r, "undecodable.py").Output())
	dead := r.Inbox(rig.DeadQueue).Expect(len(want))
	assert.ElementsMatch(t, want, dead.Bodies())
	for _, m := range dead {
		assert.NotEmpty(t, m.Headers["qps-error"], "%s", m.Body)
		raw, _ := m.Headers["qps-raw-headers"].([]byte)
		assert.True(t, strings.Contains(string(raw), "qps-key"), "the raw headers of %s", m.Body)
	}
	requireFlowing(t, r)
	assert.NotContains(t, sidecar.Log(), "connection lost")
}

// Such a message has no room for a bookkeeping header, and one byte too many closes the connection.
func TestContractHeadersThatFillTheFrameAreNotLost(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	p, work, dead := r.Publisher(), r.Inbox(rig.Destination), r.Inbox(rig.DeadQueue)
	padding := amqp.Table{"padding": strings.Repeat("p", 130_970)}
	sendGate(p, "a", longWait)
	p.Text("waits", keyed("a", 0, padding))
	p.Text("bad", keyed("b", "abc", padding))
	p.Text("last", keyed("a", 0))
	rig.Await(t, rig.Patience, "four messages", func() bool { return work.Count()+dead.Count() >= 4 })
	assert.ElementsMatch(t, []string{"gate", "waits", "bad", "last"}, append(work.All(), dead.All()...).Bodies())
	assert.Contains(t, dead.All().Bodies(), "bad")
	assert.NotContains(t, sidecar.Log(), "connection lost")
}
