package admin

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTextSurvivesJSON(t *testing.T) {
	pieces := []string{"\xff", "\xef", "\xbf", "\xbd", "\uFFFD", "f", "0", "é", "\x00", `"`, `\`, "\u2028", "\xed\xa0\x80", "😀"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var built strings.Builder
		for range random.IntN(8) {
			built.WriteString(pieces[random.IntN(len(pieces))])
		}
		text := Text(built.String())
		sent := Message{Key: text, Headers: TextMap{text: text}}
		encoded, err := json.Marshal(sent)
		require.NoError(t, err)
		var got Message
		require.NoError(t, json.Unmarshal(encoded, &got))
		require.Equal(t, sent, got)
	}
}

func TestOrdinaryTextIsOrdinaryJSON(t *testing.T) {
	encoded, err := json.Marshal(TextMap{"zoë": `50% \xff "ok"`})
	require.NoError(t, err)
	assert.JSONEq(t, `{"zoë": "50% \\xff \"ok\""}`, string(encoded))
}

func TestShown(t *testing.T) {
	for text, want := range map[Text]string{
		"acme corp/zoë": "acme corp/zoë",
		`{"a": 1}`:      `{"a": 1}`,
		"":              `""`,
		"a ":            `"a "`,
		`"a"`:           `"\"a\""`,
		"\x1b[2J":       `"\x1b[2J"`,
		"\u009b2J":      `"\u009b2J"`,
		"a\tb\nc":       `"a\tb\nc"`,
		"a\u202eb":      `"a\u202eb"`,
		"a\xff":         `"a\xff"`,
	} {
		assert.Equal(t, want, text.Shown())
	}
}

func TestDescribe(t *testing.T) {
	got := Describe(Republish(amqp.Delivery{
		ContentType: "text/plain", DeliveryMode: 2, Timestamp: time.Unix(60, 0),
		Body: []byte(strings.Repeat("x", MaxBodyShown+1)),
		Headers: amqp.Table{
			"bytes": []byte("42"), "decimal": amqp.Decimal{Scale: 2, Value: -150}, "float": 1e6, "void": nil,
			"nested": amqp.Table{"b": []any{int8(1), true}, "a": "x"},
		},
	}))
	assert.Equal(t, Message{
		Properties: map[string]Text{"content_type": "text/plain", "delivery_mode": "2", "timestamp": "1970-01-01T00:01:00Z"},
		Headers:    TextMap{"bytes": "42", "decimal": "-1.5", "float": "1000000", "void": "", "nested": "{a: x, b: [1, true]}"},
		Body:       Text(strings.Repeat("x", MaxBodyShown)),
		Size:       MaxBodyShown + 1,
	}, got)
}
