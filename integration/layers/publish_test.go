package layers

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/publish"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// timing is a test message's tag.
type timing struct {
	sent time.Time
	took time.Duration
}

type message = publish.Message[timing]

// publisher is a running Publisher that counts its answers.
type publisher struct {
	*publish.Publisher[timing]
	t                        testing.TB
	conn                     *wire.Conn
	leaseLost                atomic.Bool
	sent, answered, refusals atomic.Int64
}

var toWork = header.Route{RoutingKey: rig.Destination}

func startPublisher(t *testing.T, as rig.Endpoints) *publisher {
	p := &publisher{t: t, conn: dial(t, configFor(t, config.Options{}, as))}
	p.Publisher = publish.New(p.conn, func() bool { return !p.leaseLost.Load() }, func(answered []*message) {
		for _, m := range answered {
			m.Tag.took = time.Since(m.Tag.sent)
			if m.Outcome == publish.Forbidden {
				p.refusals.Add(1)
			}
		}
		p.answered.Add(int64(len(answered)))
	})
	ended := make(chan error, 1)
	go func() { ended <- p.Run(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-ended) })
	return p
}

func (p *publisher) send(m *message) *message {
	m.Tag.sent = time.Now()
	p.sent.Add(1)
	p.Send(m)
	return m
}

func (p *publisher) text(to header.Route, key, body string) *message {
	return p.send(&message{To: to, Key: key, Content: amqp.Publishing{Body: []byte(body), DeliveryMode: amqp.Persistent}})
}

func (p *publisher) settle() {
	p.t.Helper()
	rig.Await(p.t, 3*rig.Patience, "every outcome", func() bool { return p.answered.Load() == p.sent.Load() })
}

// stream sends numbered messages under one key, about 1,000 a second, until the returned function is called.
func (p *publisher) stream(key string, to func(n int) header.Route) (stop func() []*message) {
	var messages []*message
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; !stopped.Load() && p.t.Context().Err() == nil; n++ {
			messages = append(messages, p.text(to(n), key, strconv.Itoa(n)))
			time.Sleep(time.Millisecond)
		}
	})
	return func() []*message { stopped.Store(true); running.Wait(); return messages }
}

func requireOutcome(t *testing.T, want publish.Outcome, reason string, messages ...*message) {
	t.Helper()
	for _, m := range messages {
		require.Equal(t, want, m.Outcome, "to %v: %s", m.To, m.Reason)
		require.Contains(t, m.Reason, reason)
	}
}

func requireOnceInOrder(t *testing.T, r *rig.Rig, queue string, messages []*message) {
	t.Helper()
	requireOutcome(t, publish.Confirmed, "", messages...)
	require.Equal(t, len(messages), r.Ready(queue))
	for i, body := range r.Inbox(queue).Await(len(messages)).Bodies() {
		require.Equal(t, string(messages[i].Content.Body), body)
	}
}

func percentile(messages []*message, p int) time.Duration {
	var took []time.Duration
	for _, m := range messages {
		took = append(took, m.Tag.took)
	}
	slices.Sort(took)
	return took[(len(took)-1)*p/100]
}

// bound makes a queue, and binds it to an exchange under a routing key.
func bound(t *testing.T, r *rig.Rig, queue, exchange, key string) header.Route {
	r.Queue(queue, nil)
	require.NoError(t, r.Channel().QueueBind(queue, key, exchange, false, nil))
	return header.Route{Exchange: exchange, RoutingKey: key}
}

func declareExchange(t *testing.T, r *rig.Rig, name, kind string) {
	require.NoError(t, r.Channel().ExchangeDeclare(name, kind, true, false, false, false, nil))
}

func TestContractPublisherTellsOutcomesApart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	require.NoError(t, r.Channel().QueueBind(rig.Destination, "", "amq.headers", false, amqp.Table{"wanted": true}))
	p := startPublisher(t, r.Endpoints)
	outcomes := map[publish.Outcome][]*message{}
	add := func(want publish.Outcome, to header.Route, content amqp.Publishing) {
		outcomes[want] = append(outcomes[want], p.send(&message{To: to, Content: content}))
	}
	for range 500 {
		add(publish.Confirmed, toWork, amqp.Publishing{})
		add(publish.Refused, header.Route{RoutingKey: "full"}, amqp.Publishing{})
		add(publish.Returned, header.Route{RoutingKey: "missing"}, amqp.Publishing{Headers: amqp.Table{"n": 1}})
		// Only a header tells these two apart.
		add(publish.Confirmed, header.Route{Exchange: "amq.headers"}, amqp.Publishing{Headers: amqp.Table{"wanted": true}, DeliveryMode: amqp.Persistent})
		add(publish.Returned, header.Route{Exchange: "amq.headers"}, amqp.Publishing{Headers: amqp.Table{"wanted": false}, DeliveryMode: amqp.Persistent})
	}
	p.settle()
	require.Equal(t, 1000, r.Ready(rig.Destination))
	for _, bad := range []amqp.Publishing{{Expiration: "soon"}, {Headers: amqp.Table{"n": uint64(1)}}} {
		add(publish.Confirmed, toWork, amqp.Publishing{})
		add(publish.Forbidden, toWork, bad)
		add(publish.Confirmed, toWork, amqp.Publishing{})
	}
	add(publish.Forbidden, header.Route{RoutingKey: string(make([]byte, 256))}, amqp.Publishing{})
	late := p.text(header.Route{Exchange: "late", RoutingKey: "k"}, "key", "")
	p.settle()
	for want, messages := range outcomes {
		requireOutcome(t, want, "", messages...)
	}
	requireOutcome(t, publish.Forbidden, "no exchange 'late'", late)

	declareExchange(t, r, "late", "direct")
	bound(t, r, "late", "late", "k")
	p.send(late)
	p.settle()
	requireOnceInOrder(t, r, "late", []*message{late})
}

func TestContractBadRoutesLeaveHealthyTrafficAlone(t *testing.T) {
	const each = 200
	r := rig.New(t)
	declareExchange(t, r, "locked", "direct")
	declareExchange(t, r, "events", "topic")
	require.NoError(t, r.Channel().ExchangeDeclare("internal", "direct", true, false, true, false, nil))
	user := r.User(rig.Permissions{Write: "^(amq|missing|internal|events)"})
	r.API("PUT", "topic-permissions/{vhost}/"+user.Username(), map[string]string{"exchange": "events", "write": "^good", "read": ""}, nil)
	direct := bound(t, r, "direct", "amq.direct", "k")
	bound(t, r, "fanout", "amq.fanout", "")
	bound(t, r, "topic", "events", "#")
	p := startPublisher(t, user)
	streams := map[string]func() []*message{}
	for queue, to := range map[string]func(int) header.Route{
		rig.Destination: func(int) header.Route { return toWork },
		"direct":        func(int) header.Route { return direct },
		"fanout":        func(n int) header.Route { return header.Route{Exchange: "amq.fanout", RoutingKey: strconv.Itoa(n)} },
		"topic":         func(int) header.Route { return header.Route{Exchange: "events", RoutingKey: "good"} },
	} {
		streams[queue] = p.stream(queue, to)
	}
	rig.Await(t, rig.Patience, "the streams", func() bool { return r.Ready("topic") > 0 && r.Ready("fanout") > 0 })

	bad := map[string][]*message{}
	for n := range each {
		for reason, to := range map[string]header.Route{
			"no exchange":        {Exchange: fmt.Sprint("missing", n)},
			"exchange 'locked'":  {Exchange: "locked", RoutingKey: strconv.Itoa(n)},
			"internal exchange":  {Exchange: "internal", RoutingKey: strconv.Itoa(n)},
			"access to topic 'b": {Exchange: "events", RoutingKey: fmt.Sprint("bad", n)},
		} {
			bad[reason] = append(bad[reason], p.text(to, reason, "bad"))
		}
	}
	rig.Await(t, 3*rig.Patience, "the bad messages", func() bool { return p.refusals.Load() >= 4*each })
	healthy := map[string][]*message{}
	for queue, stop := range streams {
		healthy[queue] = stop()
	}
	p.settle()

	var flood time.Duration
	for reason, messages := range bad {
		requireOutcome(t, publish.Forbidden, reason, messages...)
		flood = max(flood, percentile(messages, 100))
		t.Logf("%s: all answered in %v", reason, percentile(messages, 100))
	}
	for queue, messages := range healthy {
		t.Logf("%s: median %v, 99%% %v, most %v", queue, percentile(messages, 50), percentile(messages, 99), percentile(messages, 100))
		requireOnceInOrder(t, r, queue, messages)
		// A stream that waited for the flood would have a median of half its length.
		require.Less(t, percentile(messages, 50), max(flood/4, 250*time.Millisecond))
	}
}

func TestContractAKeyKeepsItsOrderAcrossExchanges(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	declareExchange(t, r, "events", "fanout")
	exchanges := []string{"", "events", "amq.fanout", "missing"}
	for _, exchange := range exchanges[1:3] {
		require.NoError(t, r.Channel().QueueBind(rig.Destination, "", exchange, false, nil))
	}
	p := startPublisher(t, r.Endpoints)
	var good []*message
	for n := range 2000 {
		to := header.Route{Exchange: exchanges[n/3%4], RoutingKey: strconv.Itoa(n)}
		if to.Exchange == "" {
			to = toWork
		}
		if m := p.text(to, "key", strconv.Itoa(n)); to.Exchange != "missing" {
			good = append(good, m)
		}
		if n%100 == 0 {
			p.settle()
		}
	}
	p.settle()
	requireOnceInOrder(t, r, rig.Destination, good)
}

func TestContractADeletedExchangeRepeatsNothingOnBuiltInOnes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	declareExchange(t, r, "doomed", "direct")
	declareExchange(t, r, "other", "direct")
	p := startPublisher(t, r.Endpoints)
	streams := map[string]func() []*message{}
	for queue, exchange := range map[string]string{"doomed": "doomed", "other": "other", "direct": "amq.direct"} {
		to := bound(t, r, queue, exchange, "k")
		streams[queue] = p.stream(queue, func(int) header.Route { return to })
	}
	rig.Await(t, rig.Patience, "the stream", func() bool { return r.Ready("doomed") > 50 })
	require.NoError(t, r.Channel().ExchangeDelete("doomed", false, false))
	rig.Await(t, rig.Patience, "refusals", func() bool { return p.refusals.Load() > 50 })
	doomed, other, direct := streams["doomed"](), streams["other"](), streams["direct"]()
	p.settle()
	requireOutcome(t, publish.Forbidden, "no exchange 'doomed'", doomed[len(doomed)-1])
	requireOnceInOrder(t, r, "direct", direct)
	requireOutcome(t, publish.Confirmed, "", other...)
	require.GreaterOrEqual(t, r.Ready("other"), len(other))
	t.Logf("%d repeats on the other exchange", r.Ready("other")-len(other))
}

func TestContractATooLargeBodyDisturbsNoOther(t *testing.T) {
	t.Parallel()
	const limit = 512 << 10
	r := rig.NewBroker(t, rig.BrokerOptions{Conf: []string{fmt.Sprint("max_message_size = ", limit)}}).Rig()
	r.Queue("large", nil)
	p := startPublisher(t, r.Endpoints)
	sized := func(size int) *message {
		return p.text(header.Route{RoutingKey: "large"}, "large", string(make([]byte, size)))
	}
	stop := p.stream("small", func(int) header.Route { return toWork })
	fitting := []*message{sized(256 << 10)}
	rig.Await(t, rig.Patience, "the first body", func() bool { return r.Ready("large") == 1 })
	require.Zero(t, p.MaxBody())
	tooLarge := []*message{sized(2 * limit), sized(limit + 1)}
	fitting = append(fitting, sized(limit), sized(1))
	rig.Await(t, rig.Patience, "the others", func() bool { return r.Ready("large") == 3 })
	small := stop()
	p.settle()
	require.Equal(t, limit, p.MaxBody())
	requireOnceInOrder(t, r, rig.Destination, small)
	requireOnceInOrder(t, r, "large", fitting)

	p.leaseLost.Store(true) // so its answer cannot come from the broker
	tooLarge = append(tooLarge, sized(limit+1))
	p.settle()
	requireOutcome(t, publish.TooLarge, "max_message_size of 524288", tooLarge...)
}

func TestAnExchangeDeletedWhileUnusedRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	declareExchange(t, r, "doomed", "direct")
	declareExchange(t, r, "other", "direct")
	doomed, other := bound(t, r, "doomed", "doomed", "k"), bound(t, r, "other", "other", "k")
	p := startPublisher(t, r.Endpoints)
	p.text(doomed, "", "")
	p.settle()
	require.NoError(t, r.Channel().ExchangeDelete("doomed", false, false))
	time.Sleep(1100 * time.Millisecond) // A route is trusted for a second.
	healthy := []*message{p.text(other, "key", "first")}
	p.settle()
	for n := range 200 {
		healthy = append(healthy, p.text(other, "key", strconv.Itoa(n)))
	}
	bad := p.text(doomed, "", "")
	p.settle()
	requireOutcome(t, publish.Forbidden, "no exchange 'doomed'", bad)
	requireOnceInOrder(t, r, "other", healthy)
}

func TestAStuckQueueDelaysNoOtherOutcome(t *testing.T) {
	t.Parallel()
	broker := rig.NewBroker(t, rig.BrokerOptions{})
	r := broker.Rig()
	r.Queue("stuck", nil)
	control := func(verb string) {
		broker.Nodes[0].Ctl("eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<"stuck">>)), sys:%s(amqqueue:get_pid(Q)).`, r.Vhost, verb))
	}
	control("suspend")
	p := startPublisher(t, r.Endpoints)
	stuck := p.text(header.Route{RoutingKey: "stuck"}, "stuck", "")
	var healthy []*message
	for n := range 50 {
		// Each body is the largest yet.
		healthy = append(healthy, p.text(toWork, "key", string(make([]byte, 5000+n))))
		time.Sleep(5 * time.Millisecond)
	}
	rig.Await(t, rig.Patience, "all but the stuck one", func() bool { return p.answered.Load() == 50 })
	t.Logf("median %v, most %v", percentile(healthy, 50), percentile(healthy, 100))
	control("resume")
	p.settle()
	requireOnceInOrder(t, r, "stuck", []*message{stuck})
	requireOnceInOrder(t, r, rig.Destination, healthy)
}

func TestPublisherWritesNothingWithoutTheLease(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	p := startPublisher(t, r.Endpoints)
	messages := []*message{p.text(toWork, "key", "0")}
	p.settle()
	p.leaseLost.Store(true)
	messages = append(messages, p.text(toWork, "key", "1"))
	require.Never(t, func() bool { return p.answered.Load() > 1 }, 200*time.Millisecond, 20*time.Millisecond)
	require.Equal(t, 1, r.Ready(rig.Destination))
	p.leaseLost.Store(false)
	p.settle()
	requireOnceInOrder(t, r, rig.Destination, messages)
}

// It is not parallel, so that every new goroutine is its own.
func TestPublisherLeavesNoGoroutine(t *testing.T) {
	r := rig.New(t)
	declareExchange(t, r, "events", "fanout")
	beforeDial := goleak.IgnoreCurrent()
	conn := dial(t, configFor(t, config.Options{}, r.Endpoints))
	beforeRun := goleak.IgnoreCurrent()
	run := func(ctx context.Context, interrupt func()) error {
		p := publish.New(conn, func() bool { return true }, func(answered []*message) {
			if slices.ContainsFunc(answered, func(m *message) bool { return m.To.Exchange == "events" }) {
				interrupt()
			}
		})
		for n := range 3000 {
			p.Send(&message{To: header.Route{Exchange: []string{"", "events", fmt.Sprint("missing", n)}[n%3]}})
		}
		return p.Run(ctx)
	}
	require.NoError(t, run(context.WithCancel(t.Context())))
	requireNoLeak(t, beforeRun)
	require.False(t, conn.IsClosed())
	require.Error(t, run(t.Context(), conn.Abort))
	requireNoLeak(t, beforeDial)
}
