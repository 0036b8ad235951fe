package integration

import (
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// asSent is all that a publisher decides about a delivery.
func asSent(m rig.Message) amqp.Publishing {
	return amqp.Publishing{
		Headers: m.Headers, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: m.DeliveryMode,
		Priority: m.Priority, CorrelationId: m.CorrelationId, ReplyTo: m.ReplyTo, Expiration: m.Expiration, MessageId: m.MessageId,
		Timestamp: m.Timestamp, Type: m.Type, UserId: m.UserId, AppId: m.AppId, Body: m.Body,
	}
}

func TestContractMessagesArriveAsSent(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		when := time.Unix(1_800_000_000, 0)
		messages := func(key string) []amqp.Publishing {
			return []amqp.Publishing{
				{Headers: keyed(key, int32(0)), Body: []byte("bare")},
				{
					ContentType: "application/json", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 7,
					CorrelationId: "c", ReplyTo: "answers", MessageId: "m", Timestamp: when, Type: "t", AppId: "app",
					UserId: r.Sidecar.Username(), Body: bytes.Repeat([]byte{0, 0xff, '\n'}, 100_000),
					Headers: keyed(key, " 0 ", amqp.Table{
						"bool": true, "int8": int8(-1), "uint8": uint8(200), "int16": int16(-2), "uint16": uint16(60_000),
						"int32": int32(-3), "uint32": uint32(4e9), "int64": int64(-1 << 60), "float32": float32(1.5), "float64": 0.1,
						"decimal": amqp.Decimal{Scale: 2, Value: 314}, "time": when, "void": nil, "bytes": []byte{0, 0xff},
						"text": "héllo", "20 kB": strings.Repeat("h", 20_000), "QPS-Durable": "No",
						"array": []any{int8(1), "two", []any{nil}}, "table": amqp.Table{"inner": amqp.Table{"n": uint8(1)}},
					}),
				},
			}
		}
		p, inbox := r.PublisherAs(r.Sidecar), r.Inbox(rig.Destination)
		sendGate(p, "waits", wait)
		inbox.Await(1)
		want := append(messages("free"), messages("waits")...)
		for _, msg := range want {
			p.Publish(msg)
		}
		for i, m := range inbox.Expect(1 + len(want))[1:] {
			got := asSent(m)
			assert.True(t, bytes.Equal(want[i].Body, got.Body), "the body of message %d", i)
			want[i].Body, got.Body = nil, nil
			assert.Equal(t, want[i], got)
			assert.Equal(t, []string{"", rig.Destination}, []string{m.Exchange, m.RoutingKey})
		}
	})
}

func TestContractBookkeepingFromAPublisherIsNotBelieved(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		r.Queue("elsewhere", nil)
		p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
		sendGate(p, "a", wait)
		claims := []any{amqp.Table{"to": "elsewhere", "exchange": "amq.direct", "key": "free", "at": int64(1)}, "not a table"}
		for _, claim := range claims {
			p.Text("claims", keyed("a", 0, amqp.Table{"qps-parked": claim}))
		}
		for _, m := range inbox.Expect(1 + len(claims))[1:] {
			assert.Greater(t, m.At.Sub(start), wait-10*time.Millisecond)
		}
		assert.Zero(t, r.Ready("elsewhere"))
	})
}

func TestContractExpirationRunsWhileWaiting(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
		sendGate(p, "a", wait)
		// If this one spent its token, the next would wait for an hour.
		p.Publish(amqp.Publishing{Body: []byte("expires"), Expiration: strconv.Itoa(int(wait.Milliseconds() - 2000)), Headers: keyed("a", hourMs)})
		p.Publish(amqp.Publishing{Body: []byte("lasts"), Expiration: strconv.Itoa(hourMs), Headers: keyed("a", 0)})

		got := inbox.Expect(2)
		require.Equal(t, []string{"gate", "lasts"}, got.Bodies())
		left, err := strconv.Atoi(got[1].Expiration)
		require.NoError(t, err)
		spent := time.Duration(hourMs-left) * time.Millisecond
		assert.Greater(t, spent, wait-2*time.Second)
		assert.Less(t, spent, got[1].At.Sub(start)+10*time.Millisecond)
		assert.EqualValues(t, 1, ownerView(t, r).Totals.Expired)
		assert.Zero(t, r.Ready(rig.DeadQueue))
	})
}

func TestContractAnotherUsersID(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		t.Parallel()
		plain, impersonator := rig.New(t), rig.New(t)
		impersonator.Sidecar = impersonator.User(rig.Everything, "management", "impersonator")
		send := func(r *rig.Rig) (user string, inbox *rig.Inbox) {
			r.Start()
			alice := r.User(rig.Everything)
			p := r.PublisherAs(alice)
			p.Publish(amqp.Publishing{UserId: alice.Username(), Headers: keyed("a", wait.Milliseconds())})
			p.Publish(amqp.Publishing{UserId: alice.Username(), Headers: keyed("a", 0)})
			return alice.Username(), r.Inbox(rig.Destination)
		}
		movedUser, moved := send(plain)
		keptUser, kept := send(impersonator)
		for _, m := range moved.Expect(2) {
			assert.Empty(t, m.UserId)
			assert.Equal(t, movedUser, m.Headers["qps-user-id"])
		}
		for _, m := range kept.Expect(2) {
			assert.Equal(t, keptUser, m.UserId)
			assert.NotContains(t, m.Headers, "qps-user-id")
		}
	})
}

func TestContractCCIsHonouredOnceAtTheLastHop(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		r.Queue("copies", nil)
		p, work, copies, start := r.Publisher(), r.Inbox(rig.Destination), r.Inbox("copies"), time.Now()
		sendGate(p, "a", wait)
		p.Text("copied", keyed("a", 0, amqp.Table{"CC": []any{"copies"}}))
		assert.Equal(t, []any{"copies"}, work.Expect(2)[1].Headers["CC"])
		assert.Greater(t, copies.Expect(1)[0].At.Sub(start), wait-10*time.Millisecond)
	})
}
