package message

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// format1 is a message as releases have parked it. It must open in every later one.
func format1() amqp.Table {
	return amqp.Table{"qps-key": "k", "qps-parked": amqp.Table{
		"v": int8(1), "to": "work", "exchange": "x", "at": int64(10), "expires": int64(20), "entered": int64(30), "n": int64(40),
		"step": int64(5), "origin": int64(1),
		"key": "k", "unruled": true, "expiration": "5000", "priority": int16(200), "cc": []any{"audit"},
		"set": amqp.Table{"qps-rate": "1/s"}, "routes": []any{"", "a", "y", "b"},
	}}
}

func TestFormat1Opens(t *testing.T) {
	d := &amqp.Delivery{Headers: format1(), RoutingKey: "qps_key_k"}
	e, err := unseal(d)
	require.NoError(t, err)
	require.Equal(t, Envelope{
		to: header.Route{Exchange: "x", RoutingKey: "work"}, At: 15, Expires: 25, Place: 40, key: "k", unruled: true,
		set: map[string]string{"qps-rate": "1/s"}, routes: []header.Route{{RoutingKey: "a"}, {Exchange: "y", RoutingKey: "b"}},
	}, e)
	require.Equal(t, &amqp.Delivery{Headers: amqp.Table{"qps-key": "k", "CC": []any{"audit"}}, RoutingKey: "work", Expiration: "5000", Priority: 200}, d)
}

func TestDeadLettersAreWrittenInFormat1(t *testing.T) {
	d := &amqp.Delivery{Headers: format1()}
	e, err := unseal(d)
	require.NoError(t, err)
	want := format1()
	envelope := field[amqp.Table](want, envelopeHeader)
	for _, onlyWhileWaiting := range []string{"expires", "entered", "n", "step", "origin"} {
		delete(envelope, onlyWhileWaiting)
	}
	envelope["at"] = int64(15)
	require.Equal(t, amqp.Publishing{Headers: want}, e.seal(amqp.Publishing{Headers: d.Headers, Expiration: d.Expiration, Priority: d.Priority}))
}

func TestAMessageWithoutAnEnvelopeIsRefused(t *testing.T) {
	_, err := unseal(&amqp.Delivery{Headers: amqp.Table{"qps-parked": "yes"}})
	require.ErrorContains(t, err, "without a qps-parked header")
}

func TestShrinkCutsOnlyWhatItMust(t *testing.T) {
	headers := format1()
	headers["large"], headers["nested"] = make([]byte, 5000), amqp.Table{"inner": make([]byte, 9000)}
	require.Empty(t, shrink(headers, 20_000))
	require.Contains(t, shrink(headers, 4000), "2 of its headers")
	require.Equal(t, 4000, header.MeasureTable(headers).Bytes)
	delete(headers, "large")
	require.Equal(t, format1(), headers)
}

func TestHeadersAreMeasuredAsTheyAreEncoded(t *testing.T) {
	// A name has a byte of length, a value a byte of type, and text, arrays and tables four of length.
	headers := amqp.Table{"a": []any{nil, true, int16(1), 1, amqp.Decimal{}, 1.5, amqp.Table{"b": "xy"}}}
	require.Equal(t, header.Size{Bytes: 2 + 5 + 1 + 2 + 3 + 5 + 6 + 9 + 5 + 2 + 7, Fields: 9, Depth: 3}, header.MeasureTable(headers))
}
