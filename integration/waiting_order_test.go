package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// steadily calls send so many times a second for a while, and catches up after a stall.
func steadily(perSecond int, length time.Duration, send func()) {
	began, gap := time.Now(), time.Second/time.Duration(perSecond)
	for due := time.Duration(0); due < length; due += gap {
		time.Sleep(time.Until(began.Add(due)))
		send()
	}
}

func TestNewKeyWaitsOneRoundBehindACrowd(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	const keys, perSecond = 300, 100
	headers := amqp.Table{"qps-limit-api": fmt.Sprint(perSecond, "/s")}
	source.SendEach(keys, 12, headers)
	sink.Await(13*perSecond, rig.Patience)
	source.SendMany(keys, 1, headers)
	before := sink.Count()

	var got rig.Arrivals
	rig.Await(t, rig.Patience, "the new key's message", func() bool {
		got = sink.All()
		return len(got.OfKey(keys)) == 1
	})
	// A second's worth may go while it is being read.
	assert.LessOrEqual(t, slices.Index(got, got.OfKey(keys)[0])-before, keys+perSecond, "messages that went first")
	assert.Zero(t, got.Audit(len(got)))
	got.RequireLimit(t, rig.Limit{Rate: perSecond, Burst: 1})
}

func TestKeysGetEqualSharesUnderMaxReady(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	const keys, rounds, each, dearest = 20, 6, 20, 1500
	cost := func(key int) int { return dearest - 20*key }
	whilePaused(t, r, "tokens", keys*each, func() {
		for key := range keys {
			source.SendMany(key, each, amqp.Table{"qps-limit-tokens": fmt.Sprint("13000/s burst=3000 cost=", cost(key)), "qps-max-ready": 2})
		}
	})
	got := sink.Await(keys*rounds, rig.Patience)
	require.GreaterOrEqual(t, len(got), keys*rounds)
	spent := countByKey(got, keys)
	for key := range spent {
		spent[key] *= cost(key)
	}
	assert.LessOrEqual(t, slices.Max(spent)-slices.Min(spent), 2*dearest, "the spread of the keys' tokens: %v", spent)
}

func TestDelayedMessagesKeepTheirOrderThroughAStop(t *testing.T) {
	onBothQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		sidecar, source, sink := r.Start(), r.Source(), r.Sink()
		delays := []time.Duration{7 * time.Second, 10 * time.Second}
		send := func() {
			for key, delay := range delays {
				source.Send(key, amqp.Table{"qps-delay": 0, "x-delay": delay.Milliseconds()})
			}
		}
		steadily(50, 7*time.Second, send)
		sidecar.Stop()
		steadily(50, 4*time.Second, send)
		r.Start()
		for key, got := range sink.Expect(source.Sent).ByKey() {
			assert.GreaterOrEqual(t, got.Latency(0), delays[key])
		}
	})
}

func TestAtScaleMixedDelaysArriveInOrderOfDueTime(t *testing.T) {
	n := atScale(t, 1500, 200_000)
	r := rig.New(t)
	r.Start()
	source, sink := r.Source(), r.Sink()
	// They have one qps-key. The source's keys only tell the delays apart.
	delays := []time.Duration{1500 * time.Millisecond, 3 * time.Second, 5 * time.Second, 9 * time.Second, 11 * time.Second}
	for i := range n {
		source.Send(i%len(delays), keyed("a", 0, amqp.Table{"x-delay": delays[i%len(delays)].Milliseconds()}))
	}
	source.Flush()

	arrived := make([]int, len(delays))
	for _, a := range sink.Expect(source.Sent) {
		require.GreaterOrEqual(t, a.At-a.Sent, delays[a.Key])
		if arrived[a.Key]++; a.Key > 0 {
			require.GreaterOrEqual(t, arrived[a.Key-1], arrived[a.Key], "a message passed an older one with a shorter delay")
		}
	}
}

func TestExpiredMessagesDoNotPileUpOutOfReach(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string]amqp.Table{"lifo": newestFirst, "under a higher priority": {"qps-max-priority": 1}} {
		t.Run(name, func(t *testing.T) {
			r := running(t)
			p := r.Publisher()
			const perSecond, lifetime, length, lasting = 100, 3 * time.Second, 12 * time.Second, 100
			headers := keyed("a", 200, headers)
			for range lasting {
				p.Publish(amqp.Publishing{Priority: 1, Headers: headers})
			}
			steadily(perSecond, length, func() { p.Publish(amqp.Publishing{Expiration: fmt.Sprint(lifetime.Milliseconds()), Headers: headers}) })
			// Each may stay for as long again before it is noticed.
			assert.LessOrEqual(t, keyView(t, r, "a").Waiting, lasting+2*perSecond*int(lifetime.Seconds()))
			assert.LessOrEqual(t, len(madeQueues(r)), 1)

			hurry(t, r, "a")
			rig.Await(t, rig.Patience, "each to be released or counted as expired", func() bool {
				totals := ownerView(t, r).Totals
				return totals.Waiting == 0 && int(totals.Released+totals.Expired) == lasting+perSecond*int(length.Seconds())
			})
		})
	}
}

func TestBatchTimeoutSurvivesARestart(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig.Process){"stop": (*rig.Process).Stop, "crash": (*rig.Process).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			sidecar, source, sink := r.Start(), r.Source(), r.Sink()
			const timeout, before = 12 * time.Second, 5 * time.Second
			source.SendMany(0, 3, batched(10, timeout.Milliseconds(), nil))
			time.Sleep(before)
			end(sidecar)
			r.Start()
			waited := sink.Expect(source.Sent).Latency(1)
			assert.GreaterOrEqual(t, waited, timeout)
			assert.Less(t, waited, before+timeout, "the timeout began again")
		})
	}
}

func TestCrashRepeatsLittleAndKeepsTheOrder(t *testing.T) {
	onBothQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		sidecar, source, sink := r.Start(), r.Source(), r.Sink()
		const crashes, perSecond = 2, 100 + 10*5
		source.SendMany(10, deepBacklog, delayMs(10))
		source.SendEach(10, 60, delayMs(200))
		for range crashes {
			time.Sleep(2 * settling)
			sidecar.Kill()
			sidecar = r.Start()
		}
		audit := sink.Settle(source.Sent, rig.Patience).Audit(source.Sent)
		assert.Zero(t, audit.Missing, "missing")
		assert.Zero(t, audit.Reordered, "out of order")
		assert.LessOrEqual(t, float64(audit.Duplicates), crashes*perSecond*(500*time.Millisecond+rig.Jitter).Seconds(), "duplicates")
	})
}

func TestUndeliverableMessagesNeitherStallNorRepeatOthers(t *testing.T) {
	for name, c := range map[string]struct {
		exchange string
		spoil    func(p *rig.Publisher, i int)
	}{
		"missing exchanges": {"amq.direct", func(p *rig.Publisher, i int) {
			for j := range 4 {
				name := fmt.Sprint("missing ", i, " ", j)
				p.Text("", keyed(name, 0, amqp.Table{"qps-exchange": name}))
			}
		}},
		"a forbidden topic": {"amq.topic", func(p *rig.Publisher, i int) {
			if i%100 == 0 {
				p.PublishTo("forbidden", amqp.Publishing{Headers: keyed(i, 0, amqp.Table{"qps-exchange": "amq.topic"})})
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			r.Sidecar = r.User(rig.Everything, "management")
			r.API("PUT", "topic-permissions/{vhost}/"+r.Sidecar.Username(), map[string]string{"exchange": "amq.topic", "write": "^work$", "read": ".*"}, nil)
			require.NoError(t, r.Channel().QueueBind(rig.Destination, rig.Destination, c.exchange, false, nil))
			sidecar, source, sink, spoiler := r.Start(), r.Source(), r.Sink(), r.Publisher()
			source.SendMany(0, 800, amqp.Table{"qps-rate": "200/s", "qps-exchange": c.exchange})
			sink.Await(50, rig.Patience)
			for i := range 500 {
				c.spoil(spoiler, i)
				if i%100 == 0 {
					time.Sleep(200 * time.Millisecond)
				}
			}
			assert.Less(t, sink.Expect(source.Sent).LongestGap(), time.Second, "the healthy key's longest silence")
			requireOneSession(t, sidecar)
		})
	}
}
