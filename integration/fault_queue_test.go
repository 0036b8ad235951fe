package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

// onReplica calls a function of RabbitMQ's Raft library on a quorum queue's one replica.
func onReplica(t *testing.T, node *rig.Node, r *rig.Rig, queue, function string) {
	t.Helper()
	out := node.Ctl("eval", fmt.Sprintf(
		`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)), ra:%s(quorum_queues, amqqueue:get_pid(Q)).`, r.Vhost, queue, function))
	require.Equal(t, "ok", strings.TrimSpace(out))
}

func awaitNoMarks(t *testing.T, r *rig.Rig) {
	t.Helper()
	type exchange struct{ Name string }
	rig.Await(t, rig.Patience, "the marks to be removed", func() bool {
		var exchanges []exchange
		r.API("GET", "exchanges/{vhost}", nil, &exchanges)
		return !slices.ContainsFunc(exchanges, func(e exchange) bool { return strings.HasPrefix(e.Name, "qps_empty_") })
	})
}

// awaitBacklog returns the name of a key's queue, once it holds n messages.
func awaitBacklog(t *testing.T, r *rig.Rig, key, n int) string {
	t.Helper()
	var names []string
	rig.Await(t, rig.Patience, "a backlog", func() bool {
		names = r.QueueNames(keyQueues + rig.Key(key) + "_")
		return len(names) == 1 && r.Ready(names[0]) == n
	})
	return names[0]
}

// requireNamesNotReused has a key's queue made and deleted twice. A node must be down, which keeps any replica that it has.
func requireNamesNotReused(t *testing.T, r *rig.Rig) {
	t.Helper()
	const key, each = 7, 40
	source, sink := r.Source(), r.Sink()
	var names [2]string
	for i := range names {
		r.MustRun("pause", rig.Key(key))
		source.SendMany(key, each, delayMs(1))
		names[i] = awaitBacklog(t, r, key, each)
		r.MustRun("resume", rig.Key(key))
		sink.Await(source.Sent, rig.Patience)
		r.AwaitQueues(names[i], 0)
	}
	assert.NotEqual(t, names[0], names[1])
}

// makeTwin declares a key's queue again, in another generation.
func makeTwin(r *rig.Rig, key int, name string, generation int64) string {
	var queue rig.QueueInfo
	r.API("GET", queuePath(name), nil, &queue)
	queue.Arguments["qps-generation"] = fmt.Sprint(generation)
	twin := mgmt.NewNames("").Backlog(mgmt.Backlog{QueueID: qps.QueueID{Name: rig.Key(key)}, Generation: generation})
	r.Queue(twin, queue.Arguments)
	return twin
}

func TestFaultEmptyTwinOfAQueueIsDeleted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	owner, source, sink := r.Start(), r.Source(), r.Sink()
	r.MustRun("pause", rig.Key(0))
	source.SendMany(0, 40, delayMs(1))
	name := awaitBacklog(t, r, 0, 40)
	owner.Stop()

	makeTwin(r, 0, name, 1<<40)
	makeTwin(r, 0, name, 1<<42)
	r.Start()
	r.MustRun("resume", rig.Key(0))
	sink.Expect(source.Sent)
	r.AwaitQueues(keyQueues, 0)
}

// sufferBrokenQueues has quorum queues that count as empty and do not answer. One is full
// and comes back; another and its twin are as a declaration that was cut short leaves them.
func sufferBrokenQueues(t *testing.T, node *rig.Node) {
	r := rig.On(t, node.Endpoints)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	const full, halfMade, other, each = 0, 1, 2, 40
	names := mgmt.NewNames("")
	queues := map[int]string{}

	owner, source, sink := r.Start(), r.Source(), r.Sink()
	for _, key := range []int{full, halfMade} {
		r.MustRun("pause", rig.Key(key))
		source.SendMany(key, each, delayMs(1))
		queues[key] = awaitBacklog(t, r, key, each)
	}
	owner.Stop()
	onReplica(t, node, r, queues[full], "stop_server")
	twin := makeTwin(r, halfMade, queues[halfMade], 1<<40)
	onReplica(t, node, r, queues[halfMade], "force_delete_server")
	onReplica(t, node, r, twin, "force_delete_server")
	for _, queue := range []string{queues[halfMade], twin, keyQueues + "never_made"} {
		r.API("PUT", exchangePath(names.Mark(queue)), map[string]any{"type": "fanout", "durable": true, "internal": true}, nil)
	}

	r.MustRun("clean")
	require.Len(t, r.QueueNames(queues[full]), 1, "a queue that does not answer is not known to be empty")

	owner = r.Start()
	for _, key := range []int{full, halfMade, other} {
		r.MustRun("resume", rig.Key(key))
		source.SendMany(key, each, delayMs(1))
	}
	got := sink.Await(2*each, rig.Patience)
	assert.Empty(t, got.OfKey(full), "nothing passes the messages that are out of reach")
	owner.AwaitLog("waiting for a queue")

	onReplica(t, node, r, queues[full], "restart_server")
	sink.Expect(source.Sent - each)
	assert.NotContains(t, owner.Log(), "connection lost")
	r.AwaitQueues(keyQueues, 0)
	awaitNoMarks(t, r)
}

// sufferForgottenQueue kills the broker before it has written down its newest quorum queue.
func sufferForgottenQueue(t *testing.T, node *rig.Node) {
	r := rig.On(t, node.Endpoints)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	const each = 40
	r.Start()
	r.MustRun("pause", rig.Key(0))
	load := r.Load()
	load.Add(&rig.Feed{Keys: 1, Window: each, Step: each, Headers: delayMs(1)})
	awaitBacklog(t, r, 0, each)
	// Time for acknowledgements that should not be sent.
	time.Sleep(150 * time.Millisecond)
	node.Kill()
	node.Start()
	rig.Await(t, rig.Patience, "an owner", func() bool { return r.Run("resume", rig.Key(0)).Code == 0 })
	assert.GreaterOrEqual(t, len(load.Drain()), each)
}

func TestFaultKillWhileQueuesAreMade(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	instances, source, sink := startPair(r), r.Source(), r.Sink()
	source.Persistent = true
	// Enough work that each key asks for its queue at once.
	source.SendEach(60, 40, delayMs(350))
	for range 2 {
		made := len(r.QueueNames(keyQueues))
		rig.Await(t, rig.Patience, "another queue", func() bool { return len(r.QueueNames(keyQueues)) > min(made, 59) })
		instances.killOwner()
	}
	assert.Zero(t, sink.Settle(source.Sent, rig.Patience).Audit(source.Sent).Missing)
	r.AwaitQueues(keyQueues, 0)
	awaitNoMarks(t, r)
}
