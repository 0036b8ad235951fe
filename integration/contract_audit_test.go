package integration

import (
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// awaitProblemsOfKind waits until status has n of them.
func awaitProblemsOfKind(t *testing.T, r *rig.Rig, kind problem.Kind, n int) (found []problem.Problem) {
	t.Helper()
	rig.Await(t, rig.Patience, "problems of kind "+string(kind), func() bool {
		found = slices.DeleteFunc(ownerView(t, r).Problems, func(p problem.Problem) bool { return p.Kind != kind })
		return len(found) == n
	})
	return found
}

func TestContractStrayBindingsTakeNothingAndAreRemoved(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	ch, source, sink := r.Channel(), r.Source(), r.Sink()
	r.Queue("celery", nil)
	require.NoError(t, ch.QueueBind("celery", "celery", rig.Exchange, false, nil))
	source.SendEach(2, 5, delayMs(1))
	source.Flush()
	sidecar := r.Start()
	require.NoError(t, ch.ExchangeBind("amq.fanout", "", rig.Exchange, false, amqp.Table{"x-match": "all"}))
	require.NoError(t, ch.QueueBind("celery", "#", "qps_unknown_exchange", false, nil))
	source.SendEach(2, 5, delayMs(1))
	sink.Expect(source.Sent)

	for _, p := range awaitProblemsOfKind(t, r, problem.StrayBinding, 3) {
		require.Contains(t, p.Detail, "has been removed")
	}
	require.Equal(t, 3, strings.Count(sidecar.Log(), "has been removed"))
	copies := r.Ready("celery")
	source.SendEach(2, 5, delayMs(1))
	sink.Expect(source.Sent)
	require.Equal(t, copies, r.Ready("celery"))
}

// The stray takes whatever the original's key queue does not, so it must go before that is unbound.
func TestContractTakeOverBesideAStrayBindingLosesNothing(t *testing.T) {
	o := leftByOriginal(t)
	o.keyQueue(rig.Key(0), amqp.Table{}, rig.Key(0))
	o.r.Queue("tap", amqp.Table{"x-max-length": 1})
	require.NoError(t, o.ch.QueueBind("tap", "", rig.Exchange, false, nil))
	source, sink := o.r.Source(), o.r.Sink()
	sidecar := o.r.Launch("start")
	for sidecar.Running() && !strings.Contains(sidecar.Log(), "releasing") {
		source.Send(0, delayMs(0))
		source.Flush()
	}
	sink.Expect(source.Sent)
	o.awaitRemoved()
}

func TestContractALoopEndsInTheDeadQueue(t *testing.T) {
	r := running(t)
	ch, p := r.Channel(), r.Publisher()
	require.NoError(t, ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	require.NoError(t, ch.ExchangeDeclare("chained", "fanout", true, false, false, false, nil))
	require.NoError(t, ch.ExchangeDeclare("unrouted", "direct", true, false, false, false, amqp.Table{"alternate-exchange": rig.Exchange}))
	require.NoError(t, ch.ExchangeBind(rig.Exchange, "#", "events", false, nil))
	require.NoError(t, ch.ExchangeBind("events", "", "chained", false, nil))
	require.NoError(t, ch.QueueBind(rig.Destination, "", "amq.fanout", false, nil))
	r.Queue("retry", amqp.Table{"x-message-ttl": 1, "x-dead-letter-exchange": rig.Exchange, "x-dead-letter-routing-key": rig.Destination})

	for _, exchange := range []string{"events", "chained", "unrouted"} {
		p.Text(exchange, keyed("a", 0, amqp.Table{"qps-exchange": exchange}))
	}
	p.PublishTo("retry", amqp.Publishing{Body: []byte("retried"), Headers: keyed("b", 0)})
	p.Exchange = "events"
	p.Text("to a queue", keyed("c", 0))
	p.Text("to an exchange", keyed("c", 0, amqp.Table{"qps-exchange": "amq.fanout"}))

	for _, m := range r.Inbox(rig.DeadQueue).Expect(3) {
		require.Contains(t, m.Headers["qps-error"], `loop: its destination, exchange "`+string(m.Body)+`"`)
	}
	inbox := r.Inbox(rig.Destination)
	got := byBody(inbox.Expect(3))
	require.Contains(t, got, "retried")
	require.Len(t, got["to a queue"].Headers, len(keyed("c", 0)))

	// A worker sends a job back as it came.
	p.Text("again", got["to an exchange"].Headers)
	require.Equal(t, "again", string(inbox.Expect(4)[3].Body))
}

func TestALoopThroughRulesEndsInTheDeadQueue(t *testing.T) {
	r, _, _ := ruledRig(t, `
rules:
  - {name: pace, then: {key: routing_key, delay: 0}}
  - {name: there, if: routing_key == "ping", then: {to: {exchange: amq.direct, routing_key: pong}}}
  - {name: back, if: routing_key == "pong", then: {to: {exchange: amq.topic, routing_key: ping}}}
  - {name: first stage, if: routing_key == "staged", then: {to: {exchange: amq.topic, routing_key: work}}}
`)
	ch, p := r.Channel(), r.Publisher()
	require.NoError(t, ch.ExchangeBind(rig.Exchange, "#", "amq.topic", false, nil))
	require.NoError(t, ch.ExchangeBind(rig.Exchange, "pong", "amq.direct", false, nil))
	p.Exchange = "amq.topic"
	for _, key := range []string{"ping", "staged"} {
		p.PublishTo(key, amqp.Publishing{Body: []byte(key)})
	}
	requireRuleRefusals(t, r, map[string]string{"ping": `"amq.topic" with routing key "ping" and then exchange "amq.direct"`})
	require.Equal(t, []string{"staged"}, r.Inbox(rig.Destination).Expect(1).Bodies())
}

func TestContractAPolicyThatDropsIsAProblemWhileItApplies(t *testing.T) {
	r := running(t)
	set := func(name, pattern string, priority int, definition amqp.Table) {
		r.API("PUT", name, amqp.Table{"pattern": pattern, "priority": priority, "definition": definition, "apply-to": "queues"}, nil)
	}
	set("policies/{vhost}/tidy", `^(?!amq\.)`, 0, amqp.Table{"message-ttl": hourMs})
	set("operator-policies/{vhost}/plan", ".*", 0, amqp.Table{"expires": hourMs})
	found := awaitProblemsOfKind(t, r, problem.Policy, 2)
	require.Contains(t, found[0].Detail, `operator policy "plan"`)
	require.Contains(t, found[1].Detail, "message-ttl 3600000")

	set("policies/{vhost}/ours", "^qps_", 1, amqp.Table{"overflow": "reject-publish"})
	r.API("DELETE", "operator-policies/{vhost}/plan", nil, nil)
	awaitProblemsOfKind(t, r, problem.Policy, 0)
}
