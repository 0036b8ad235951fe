package message

import (
	"math"
	"os"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// everyField has each type that the client library delivers, at its extremes.
func everyField() []any {
	return []any{
		nil, true, false, "", "é\xff\x00", []byte{}, []byte{0, 255},
		int8(math.MinInt8), uint8(math.MaxUint8), int16(math.MinInt16), uint16(math.MaxUint16),
		int32(math.MinInt32), uint32(math.MaxUint32), int64(math.MinInt64), int64(math.MaxInt64),
		float32(-0.1), float32(math.MaxFloat32), -0.1, math.SmallestNonzeroFloat64, math.Inf(-1),
		amqp.Decimal{Scale: 255, Value: math.MinInt32}, time.Unix(0, 0), time.Unix(-1, 0), time.Unix(1<<40, 0),
		[]any{}, amqp.Table{}, amqp.Table{"": []any{amqp.Table{"inner": nil}}},
	}
}

// sample is the message whose head is testdata/head2.bin. Never edit either.
func sample(t testing.TB) *Message {
	return asRead(t, &Message{
		routes: []header.Route{{RoutingKey: "a"}, {Exchange: "y", RoutingKey: "b"}},
		set:    map[string]string{"qps-rate": "1/s", "qps-burst": "3"},
		Content: amqp.Publishing{
			Headers:     amqp.Table{"qps-key": "k", "qps-exchange": "x", "CC": []any{"audit"}, "fields": everyField()},
			ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 200,
			CorrelationId: "correlation", ReplyTo: "reply", Expiration: "5000", MessageId: "id\xff", Timestamp: time.Unix(1_800_000_000, 0),
			Type: "type", UserId: "user", AppId: "app", Body: []byte("body"),
		},
	})
}

func asRead(t testing.TB, m *Message) *Message {
	_, err := m.readRequest("work")
	require.NoError(t, err)
	m.request.Joined, m.request.Expires = 10, 20
	return m
}

func entryOf(m *Message) *backlog.Entry {
	return &backlog.Entry{Key: m.Key(), Joined: m.request.Joined, Expires: m.request.Expires, Payload: m.Encode(nil)}
}

func keyed(t *testing.T, content amqp.Publishing, field any) *Message {
	content.Headers = amqp.Table{"qps-key": "k", "qps-rate": "1/s", "field": field}
	return asRead(t, &Message{Content: content})
}

func TestAHeadOfFormat2Opens(t *testing.T) {
	e := entryOf(sample(t))
	var err error
	e.Head, err = os.ReadFile("testdata/head2.bin")
	require.NoError(t, err)
	require.Equal(t, sample(t), Open(e))
}

func TestEveryPropertyRoundTrips(t *testing.T) {
	whole := sample(t)
	require.Equal(t, whole, Open(entryOf(whole)))
	for property, value := range reflect.ValueOf(whole.Content).Fields() {
		require.False(t, value.IsZero(), "the sample has no %s", property.Name)
		var alone amqp.Publishing
		reflect.ValueOf(&alone).Elem().FieldByName(property.Name).Set(value)
		m := keyed(t, alone, nil)
		require.Equal(t, m, Open(entryOf(m)), property.Name)
		require.Equal(t, property.Name == "DeliveryMode", entryOf(m).Persistent)
	}
	epoch := keyed(t, amqp.Publishing{Timestamp: time.Unix(0, 0), DeliveryMode: amqp.Transient}, nil)
	require.Equal(t, epoch, Open(entryOf(epoch)))
}

func TestEveryFieldTypeRoundTrips(t *testing.T) {
	reopened := func(value any) any { return Open(entryOf(keyed(t, amqp.Publishing{}, value))).Content.Headers["field"] }
	for _, value := range everyField() {
		require.Equal(t, value, reopened(value))
	}
	// These are told apart only by their bits.
	for _, bits := range []uint64{1 << 63, 0x7ff8_0000_0000_0123} {
		value, _ := reopened(math.Float64frombits(bits)).(float64)
		require.Equal(t, bits, math.Float64bits(value))
	}
}

func TestAMessageKeyedByRulesKeepsHavingNoHeaders(t *testing.T) {
	m := asRead(t, &Message{set: map[string]string{"qps-key": "k", "qps-rate": "1/s"}})
	require.Equal(t, m, Open(entryOf(m)))
}

func requireWaitsForNothing(t *testing.T, m *Message) {
	t.Helper()
	require.Equal(t, header.Spec{Key: "k", Own: header.Claim{Name: "k"}, Batch: m.request.Batch, Route: m.request.Route}, m.request.Spec)
	require.Equal(t, 1, m.request.Batch.Size)
}

func TestAHeadThatIsCutShortKeepsItsBodyAndHasAFault(t *testing.T) {
	e := entryOf(sample(t))
	for len(e.Head) > 0 {
		e.Head = e.Head[:len(e.Head)-1]
		m := Open(e)
		require.Equal(t, "its stored headers are damaged", m.Fault, "%d bytes", len(e.Head))
		require.Equal(t, "body", string(m.Content.Body))
		requireWaitsForNothing(t, m)
	}
}

func TestHeadersThatAreNoLongerAcceptedAreAFault(t *testing.T) {
	stored := keyed(t, amqp.Publishing{}, nil)
	stored.Content.Headers["qps-rate"] = "fast"
	m := Open(entryOf(stored))
	require.Contains(t, m.Fault, "qps-rate")
	require.Equal(t, stored.Content, m.Content)
	require.Equal(t, stored.Destinations(), m.Destinations())
	requireWaitsForNothing(t, m)
}

func FuzzOpen(f *testing.F) {
	f.Add(entryOf(sample(f)).Head)
	f.Fuzz(func(t *testing.T, head []byte) {
		m := Open(&backlog.Entry{Key: "k", Payload: backlog.Payload{Head: head}})
		require.NoError(t, m.Content.Headers.Validate())
		require.NotEmpty(t, m.Destinations())
		// The order of a table varies, so only the lengths can be compared.
		e := entryOf(m)
		again := Open(e)
		require.NotContains(t, again.Fault, "damaged")
		require.Len(t, entryOf(again).Head, len(e.Head))
	})
}
