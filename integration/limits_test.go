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

// hourly earns nothing while a test runs, so that what arrives is exactly the burst.
const hourly = "1/h"

// countByKey is how many arrived of each of the first keys.
func countByKey(got rig.Arrivals, keys int) []int {
	counts := make([]int, keys)
	for _, a := range got {
		counts[a.Key]++
	}
	return counts
}

// requireExactly requires that so many arrive of each key, in order, and no more.
func requireExactly(t *testing.T, sink *rig.Sink, want ...int) {
	t.Helper()
	total := 0
	for _, n := range want {
		total += n
	}
	got := sink.Settle(total, rig.Patience/3)
	require.Equal(t, want, countByKey(got, len(want)))
	require.Zero(t, got.Audit(total))
}

// whilePaused has all n messages that send publishes waiting before the first may go.
func whilePaused(t *testing.T, r *rig.Rig, name string, n int, send func()) {
	t.Helper()
	r.MustRun("pause", name)
	send()
	awaitWaiting(t, r, n)
	r.MustRun("resume", name)
}

func TestContractRateAsVendorsStateIt(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	tenASecond := []amqp.Table{
		{"qps-rate": "10/s"}, {"qps-rate": "600/min"}, {"qps-rate": "100/10s"}, {"qps-rate": "36000/h"}, {"qps-rate": "864000/day"},
		{"QPS-Rate": " 10 / S "}, {"qps-rate": []byte("10/s")},
		// Of a rate and a delay, the slower applies.
		{"qps-rate": "10/s", "qps-delay": 1}, {"qps-rate": "1000/s", "qps-delay": 100},
	}
	for key, headers := range tenASecond {
		source.SendMany(key, 20, headers)
	}
	for key, got := range sink.Expect(source.Sent).ByKey() {
		got.RequireLimit(t, rig.Limit{Rate: 10, Burst: 1})
		assert.Less(t, got.MedianGap(), 125*time.Millisecond, "%v", tenASecond[key])
	}
}

func TestContractBurstAndCostSpendTokens(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	var want []int
	for key, c := range []struct {
		headers  amqp.Table
		goAtOnce int
	}{
		{amqp.Table{"qps-rate": hourly}, 1},
		{amqp.Table{"qps-rate": hourly, "qps-burst": 5}, 5},
		{amqp.Table{"qps-delay": hourMs, "qps-burst": "3"}, 3},
		{amqp.Table{"qps-rate": hourly, "qps-burst": 10, "qps-cost": 4}, 2},
		{amqp.Table{"qps-rate": hourly, "qps-burst": 2, "qps-cost": 0.5}, 4},
		{amqp.Table{"qps-rate": hourly, "qps-cost": 0}, 12},
		// A cost above the burst goes when the bucket is full.
		{amqp.Table{"qps-rate": hourly, "qps-burst": 2, "qps-cost": 50}, 1},
		// A batch costs 1, or the sum of the costs that are stated.
		{amqp.Table{"qps-rate": hourly, "qps-burst": 3, "qps-batch-size": 3, "qps-batch-timeout": "1h"}, 9},
		{amqp.Table{"qps-rate": hourly, "qps-burst": 7, "qps-batch-size": 3, "qps-batch-timeout": "1h", "qps-cost": 1}, 6},
	} {
		source.SendMany(key, 12, c.headers)
		want = append(want, c.goAtOnce)
	}
	requireExactly(t, sink, want...)
}

func TestContractBucketRefillsOnlyToItsBurst(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	headers := amqp.Table{"qps-rate": "10/s", "qps-burst": 3}
	source.SendMany(0, 3, headers)
	sink.Expect(3)
	time.Sleep(time.Second)
	source.SendMany(0, 15, headers)
	sink.Expect(source.Sent)[3:].RequireLimit(t, rig.Limit{Rate: 10, Burst: 3})
}

func TestContractCostAboveTheBurstIsPaidOffAfterwardsEvenAcrossACrash(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 1, amqp.Table{"qps-rate": "10/s", "qps-burst": 2, "qps-cost": 61})
	source.SendMany(1, 3, amqp.Table{"qps-rate": hourly, "qps-burst": 3})
	source.SendMany(2, 2, amqp.Table{"qps-limit-api": hourly + " burst=2"})
	sink.Expect(source.Sent)
	killWhenSettled(sidecar)
	r.Start()

	source.SendMany(1, 1, amqp.Table{"qps-rate": hourly, "qps-burst": 3})
	source.SendMany(3, 1, amqp.Table{"qps-limit-api": hourly + " burst=2"})
	source.SendMany(0, 1, amqp.Table{"qps-rate": "10/s", "qps-burst": 2})
	requireExactly(t, sink, 2, 3, 2, 0)
	got := sink.All().OfKey(0)
	assert.Greater(t, got[1].At-got[0].Sent, 5990*time.Millisecond)
}

func TestContractBadLimitsGoToTheDeadQueue(t *testing.T) {
	r := running(t)
	type bad struct {
		header string
		value  any
		others amqp.Table
	}
	nine := amqp.Table{}
	for i := range 8 {
		nine[fmt.Sprint("qps-limit-", i)] = "10/s"
	}
	cases := []bad{{"qps-limit-", "10/s", nil}, {"qps-max-ready", "5", amqp.Table{"qps-exchange": "amq.direct"}}}
	for header, values := range map[string][]any{
		"qps-rate":      {"fast", int32(100), "100", "0/s", "-1/s", "1,000/s", "5/10", "5/0s", "1/fortnight", "1/400d", amqp.Table{"a": "b"}},
		"qps-burst":     {"many", "0", int32(-1), "1,000", 1e13},
		"qps-cost":      {"dear", int32(-1), "NaN", 1e13},
		"qps-limit-api": {"fast", "10", "10/s burst=0", "10/s cost=-1", "10/s brust=5", "10/s burst=1 burst=2", "1/day cost=1000"},
		"qps-max-ready": {"few", "0", int32(-1), "2.5"},
		"qps-order":     {"random", int32(1)},
		"qps-exchange":  {strings.Repeat("e", 256), amqp.Table{"a": "b"}},
		"x-delay":       {"soon", "1,000", int64(367 * 24 * hourMs)},
	} {
		for _, value := range values {
			cases = append(cases, bad{header, value, nil})
		}
	}
	p := r.Publisher()
	for i, c := range cases {
		p.Text(fmt.Sprint(i), keyed("a", 0, c.others, amqp.Table{c.header: c.value}))
	}
	p.Text("nine", keyed("a", 0, nine, amqp.Table{"qps-limit-more": "10/s"}))

	dead := byBody(r.Inbox(rig.DeadQueue).Expect(len(cases) + 1))
	assert.Contains(t, dead["nine"].Headers["qps-error"], "too many shared limits")
	for i, c := range cases {
		headers := dead[fmt.Sprint(i)].Headers
		assert.Equal(t, c.value, headers[c.header])
		assert.Contains(t, headers["qps-error"], c.header+" is ")
		assert.Contains(t, headers["qps-error"], "accepted")
		if text, ok := c.value.(string); ok && len(text) < 64 {
			assert.Contains(t, headers["qps-error"], text)
		}
	}
	p.Text("eight", keyed("a", 0, nine))
	assert.Equal(t, []string{"eight"}, r.Inbox(rig.Destination).Expect(1).Bodies())
}
