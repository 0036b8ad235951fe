package header

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

func read(t *testing.T, headers amqp.Table) Spec {
	t.Helper()
	if _, ok := Find(headers, "qps-key"); !ok {
		headers["qps-key"] = "k"
	}
	spec, err := Read(headers, nil, 7, "work")
	require.NoError(t, err)
	return spec
}

func TestDefaults(t *testing.T) {
	require.Equal(t, Spec{
		Key: "k", Own: Claim{Name: "k", Pace: Pace{1e9, 1}, Cost: 1}, Route: Route{RoutingKey: "work"}, Counted: "work",
		Batch: batching.Policy{Size: 1, Timeout: time.Second},
	}, read(t, amqp.Table{"qps-delay": nil, "qps-rate": "", "qps-burst": []byte{}, "qps-cost": "  "}))
}

func TestEveryFormOfAValueMeansTheSame(t *testing.T) {
	numbers := []any{
		int8(100), uint8(100), int16(100), uint16(100), int32(100), uint32(100), int64(100), float32(100), 100.0,
		amqp.Decimal{Value: 100}, amqp.Decimal{Scale: 2, Value: 10000}, "100", []byte("100"),
	}
	for _, v := range numbers {
		require.Equal(t, "100", read(t, amqp.Table{"qps-key": v}).Key, "%#v", v)
	}
	for _, v := range append(numbers, " 100\r\n", "\u00a0100", "100.0", "1.0E+2", "+100", "100ms", "100 MS", "0.1s", "0.1 seconds") {
		require.InDelta(t, 1e8, read(t, amqp.Table{"QPS-Delay": v}).Own.Interval, 1e-3, "%#v", v)
	}
	for want, forms := range map[bool][]any{true: {true, int8(1), 1.0, "1", " Yes", []byte("TRUE")}, false: {false, int64(0), "0", "false", "NO"}} {
		for _, v := range forms {
			require.Equal(t, want, read(t, amqp.Table{"qps-batch-combine": v}).Batch.Combine, "%#v", v)
		}
	}
	require.Equal(t, 90*time.Minute, read(t, amqp.Table{"x-delay": "1h30m"}).Delay)
}

func TestRates(t *testing.T) {
	for rate, want := range map[string]time.Duration{
		"100/s": 10 * ms, "600/min": 100 * ms, "5/10s": 2 * sec, "1000/h": 3600 * ms, "10000/day": 8640 * ms,
		" 600 per Minute ": 100 * ms, "0.5 / sec": 2 * sec, "900/15 min": sec, "1/1h30m": 90 * time.Minute,
	} {
		require.InDelta(t, float64(want), read(t, amqp.Table{"qps-rate": rate}).Own.Interval, 1e-3, rate)
	}
	require.InDelta(t, float64(sec), read(t, amqp.Table{"qps-rate": "10/s", "qps-delay": 1000}).Own.Interval, 0, "the slower applies")
}

func TestSharedLimits(t *testing.T) {
	spec := read(t, amqp.Table{"qps-cost": 2, "QPS-Limit-OpenAI": "60 per min, Cost = 1200; burst=9000", "qps-limit-a": "1/s"})
	require.Zero(t, spec.Own.Interval)
	require.Equal(t, []Claim{{"a", Pace{1e9, 1}, 2, true, false}, {"openai", Pace{1e9, 9000}, 1200, true, false}}, spec.Shared)
}

func TestPriorityIsCapped(t *testing.T) {
	require.Zero(t, read(t, amqp.Table{}).Priority)
	require.Equal(t, 5, read(t, amqp.Table{"qps-max-priority": 5}).Priority)
	require.Equal(t, 7, read(t, amqp.Table{"qps-max-priority": "255"}).Priority)
}

func TestBadValuesNameTheHeaderAndWhatIsAccepted(t *testing.T) {
	for name, values := range map[string][]any{
		"qps-key":           {strings.Repeat("k", 1025), amqp.Table{}, []any{"a"}},
		"qps-delay":         {"abc", -5, "-1s", "1,000", "1,5s", "0x10", "1_000", "NaN", "Inf", true, "367d", time.Unix(5, 0)},
		"qps-max-priority":  {256, 1.5, -1},
		"qps-durable":       {"maybe", 2},
		"qps-batch-size":    {10_001, "ten"},
		"qps-batch-timeout": {"soon"},
		"qps-rate":          {100, "0/s", "-1/s", "1/0s", "5/10", "1,000/h", "1/month", "0.5/366d", "/s"},
		"qps-burst":         {0, 1e13},
		"qps-cost":          {-1, 1e9},
		"qps-max-ready":     {0, 2.5},
		"qps-order":         {"random"},
		"qps-exchange":      {strings.Repeat("x", 256)},
		"x-delay":           {"soon", "367d", "-Inf", "2y"},
		"qps-limit-a":       {"fast", "1/s burst=0", "1/s cost=1,200", "1/s burst=2 burst=3", "1/s size=3", "1/day cost=400", "burst=3"},
		"qps-limit-":        {"1/s"},
	} {
		for _, v := range values {
			headers := amqp.Table{"qps-key": "k"}
			headers[name] = v
			_, err := Read(headers, nil, 0, "work")
			require.ErrorContains(t, err, name+" is ", "%#v", v)
			require.ErrorContains(t, err, "; accepted: ")
		}
	}
}

func TestANegativeXDelayIsNoDelay(t *testing.T) {
	for _, v := range []any{int8(-3), int64(-1 << 62), -0.5, "-3", "-1.5s", []byte("-1h30m")} {
		spec, err := Read(amqp.Table{"x-delay": v}, nil, 0, "work")
		require.NoError(t, err, "%#v", v)
		require.Zero(t, spec.Delay, "%#v", v)
	}
}

func TestBadCombinations(t *testing.T) {
	nine := amqp.Table{"qps-key": "k"}
	for i := range 9 {
		nine[fmt.Sprint("qps-limit-", i)] = "1/s"
	}
	for want, headers := range map[string]amqp.Table{
		"qps-key is missing":  {"x-delay": 5, "qps-rate": "1/s"},
		"another letter case": {"qps-key": "a", "QPS-KEY": "b"},
		"no one queue":        {"qps-key": "k", "qps-max-ready": 5, "qps-exchange": "x"},
		"too many shared":     nine,
	} {
		_, err := Read(headers, nil, 0, "work")
		require.ErrorContains(t, err, want)
	}
}

func TestAPublisherCannotSlipARule(t *testing.T) {
	headers := amqp.Table{"qps-key": "k", "qps-delay": 0, "qps-burst": 99, "qps-cost": 0, "qps-batch-size": 99, "qps-delay-lock-key": "mine"}
	spec, err := Read(headers, map[string]string{"qps-rate": "1/s", "qps-limit-a": "1/s"}, 0, "work")
	require.NoError(t, err)
	require.Equal(t, []Claim{{"k", Pace{1e9, 1}, 1, true, true}, {"a", Pace{1e9, 1}, 1, true, true}}, append([]Claim{spec.Own}, spec.Shared...))
	require.Equal(t, 1, spec.Batch.Size)
}

func TestUnknownHeaders(t *testing.T) {
	require.Equal(t, []string{"qps-dealy"}, read(t, amqp.Table{"qps-dealy": 1, "x-delayed-type": "direct"}).Unknown)
	require.Equal(t, "qps-delay", Nearest("qps-dealy"))
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"250ms", "5/10s", "90000/min burst=9000 cost=1200", "1e400", "İ=cost"} {
		f.Add(seed, seed, seed)
	}
	f.Fuzz(func(t *testing.T, delay, rate, shared string) {
		spec, err := Read(amqp.Table{"qps-key": "k", "qps-delay": delay, "qps-rate": rate, "qps-limit-a": shared}, nil, 0, "work")
		if err != nil {
			require.ErrorContains(t, err, "; accepted: ")
			return
		}
		for _, c := range append(spec.Shared, spec.Own) {
			require.True(t, c.Price() >= 0 && c.Price() <= Year && c.Headroom() >= 0, "%+v", c)
		}
	})
}

const (
	ms  = time.Millisecond
	sec = time.Second
)
