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

// numberForms is a whole number in each type that clients send it as.
func numberForms(n int) []any {
	forms := []any{
		int16(n), int32(n), int64(n), uint16(n), uint32(n), float32(n), float64(n),
		amqp.Decimal{Value: int32(n)}, amqp.Decimal{Scale: 2, Value: int32(n * 100)},
		fmt.Sprint(n), fmt.Sprintf(" %d ", n), fmt.Sprintf("%d.0", n), fmt.Append(nil, n),
	}
	if n < 128 {
		forms = append(forms, int8(n), uint8(n))
	}
	return forms
}

// millisecondForms adds the forms that only a duration has.
func millisecondForms(ms int) []any {
	return append(numberForms(ms), fmt.Sprintf("%dms", ms), fmt.Sprintf("%gs", float64(ms)/1000))
}

var (
	trueForms  = []any{true, int8(1), int32(1), int64(1), "1", "true", "TRUE", " Yes ", []byte("true")}
	falseForms = []any{false, int8(0), int32(0), int64(0), "0", "false", "False", "NO", []byte("no"), "", nil}
)

func TestContractDelayInEveryForm(t *testing.T) {
	r := running(t)
	source, sink, forms := r.Source(), r.Sink(), millisecondForms(500)
	for key, form := range forms {
		source.SendMany(key, 8, amqp.Table{"qps-delay": form})
	}
	for key, got := range sink.Expect(source.Sent).ByKey() {
		assert.Zero(t, got.Early(rig.Every(500*time.Millisecond)), "%T %[1]v", forms[key])
		assert.Less(t, got.MedianGap(), 800*time.Millisecond, "%T %[1]v", forms[key])
	}
}

func TestContractDelayDefaultsToASecond(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	absent := []amqp.Table{{}, {"qps-delay": nil}, {"qps-delay": ""}, {"qps-delay": []byte{}}}
	for key, headers := range absent {
		source.SendMany(key, 5, headers)
	}
	for key, got := range sink.Expect(source.Sent).ByKey() {
		assert.Zero(t, got.Early(rig.Every(time.Second)), "%v", absent[key])
		assert.Less(t, got.MedianGap(), 1500*time.Millisecond, "%v", absent[key])
	}
}

func TestContractZeroDelayIsNoWait(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	for key, form := range millisecondForms(0) {
		// At the default delay these would take longer than the sink waits.
		source.SendMany(key, 100, amqp.Table{"qps-delay": form})
	}
	sink.Expect(source.Sent)
}

func TestContractEachDelayFollowsItsOwnMessage(t *testing.T) {
	r := running(t)
	p, inbox, start := r.Publisher(), r.Inbox(rig.Destination), time.Now()
	for i, delay := range []int{0, 2000, hourMs, 0} {
		p.Text(fmt.Sprint(i), keyed("a", delay))
	}
	got := inbox.Expect(3)
	assert.Equal(t, []string{"0", "1", "2"}, got.Bodies())
	assert.Greater(t, got[2].At.Sub(start), 1990*time.Millisecond)
}

// Each case sends two messages with an hour's delay, so the second arrives only if they have separate limits.
func TestContractWhatSharesALimit(t *testing.T) {
	r := running(t)
	key := func(v any) amqp.Table { return keyed(v, hourMs) }
	locked := func(k string, lock any) amqp.Table { return keyed(k, hourMs, amqp.Table{"qps-delay-lock-key": lock}) }
	long := strings.Repeat("x", 1023)
	cases := map[string]struct {
		first, second amqp.Table
		shared        bool
	}{
		"a number and its text":     {key(42), key("42"), true},
		"a number and its bytes":    {key(int8(43)), key([]byte("43")), true},
		"integers of two widths":    {key(uint16(44)), key(int64(44)), true},
		"a float and an integer":    {key(45.0), key(45), true},
		"names in any letter case":  {key("a"), amqp.Table{"QPS-Key": "a", "Qps-Delay": hourMs}, true},
		"keys in two letter cases":  {key("b"), key("B"), false},
		"keys alike for 1023 bytes": {key(long + "1"), key(long + "2"), false},
		"keys that are not UTF-8":   {key([]byte{0xfe}), key([]byte{0xff}), false},
		"one lock":                  {locked("c", "lock"), locked("d", []byte("lock")), true},
		"a lock as number and text": {locked("e", 7), locked("f", "7"), true},
		"two locks":                 {locked("g", "lock g"), locked("h", "lock h"), false},
		"a lock named as a key":     {key("i"), locked("j", "i"), true},
		"an empty lock":             {locked("k", ""), locked("l", ""), false},
	}
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	var want []string
	for name, c := range cases {
		p.Text(name+": first", c.first)
		p.Text(name+": second", c.second)
		if want = append(want, name+": first"); !c.shared {
			want = append(want, name+": second")
		}
	}
	assert.ElementsMatch(t, want, inbox.Expect(len(want)).Bodies())
	assert.Zero(t, r.Ready(rig.DeadQueue))
}

func TestContractKeysOnALockTakeTurns(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.Send(3, amqp.Table{"qps-delay-lock-key": "account", "qps-delay": shortWait.Milliseconds()})
	sink.Await(1, rig.Patience)
	for key := range 3 {
		source.SendMany(key, 20, amqp.Table{"qps-delay-lock-key": "account", "qps-delay": 50})
	}
	got := sink.Expect(source.Sent)[1:]
	got.RequireLimit(t, rig.Every(50*time.Millisecond))
	for turn := 0; turn < len(got); turn += 3 {
		require.Len(t, got[turn:turn+3].ByKey(), 3, "the keys of releases %d to %d", turn, turn+2)
	}
}

func TestContractDurableIsAcceptedAndChangesNothing(t *testing.T) {
	r := running(t)
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	forms := append(append([]any{}, trueForms...), falseForms...)
	modes := []uint8{amqp.Transient, amqp.Persistent}
	for _, form := range forms {
		for _, mode := range modes {
			p.Publish(amqp.Publishing{DeliveryMode: mode, Body: []byte{mode}, Headers: keyed("a", 0, amqp.Table{"qps-durable": form})})
		}
	}
	for _, m := range inbox.Expect(len(forms) * len(modes)) {
		assert.Equal(t, m.Body[0], m.DeliveryMode, "with %v", m.Headers)
	}
}

func TestContractUnknownHeaderIsForwardedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	for range 3 {
		p.Text("", keyed("a", 0, amqp.Table{"qps-batch-sise": "5"}))
	}
	for _, m := range inbox.Expect(3) {
		assert.Equal(t, "5", m.Headers["qps-batch-sise"])
	}
	sidecar.AwaitLog("qps-batch-size")
	assert.Equal(t, 1, strings.Count(sidecar.Log(), "qps-batch-sise"))
}
