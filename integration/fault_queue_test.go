package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// onReplica calls a function of RabbitMQ's Raft library on a quorum queue's one replica.
func onReplica(t *testing.T, node *rig.Node, r *rig.Rig, queue, function string) {
	t.Helper()
	out := node.Ctl("eval", fmt.Sprintf(
		`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)), ra:%s(quorum_queues, amqqueue:get_pid(Q)).`, r.Vhost, queue, function))
	require.Equal(t, "ok", strings.TrimSpace(out))
}

// requireNamesNotReused has a key's queue made and deleted twice. A node must be down, which keeps any replica that it has.
func requireNamesNotReused(t *testing.T, r *rig.Rig) {
	t.Helper()
	const key = 7
	source, sink := r.Source(), r.Sink()
	var names [2]string
	for i := range names {
		names[i] = fillKeyQueue(t, r, source, key, keyQueues)
		hurry(t, r, rig.Key(key))
		sink.Await(source.Sent, rig.Patience)
		r.AwaitQueues(names[i], 0)
		r.MustRun("limit", rig.Key(key), "--clear")
	}
	assert.NotEqual(t, names[0], names[1])
}

// sufferUnreachableQueue has a key's quorum queue count as empty and not answer, though it is full, and then come back.
func sufferUnreachableQueue(t *testing.T, node *rig.Node) {
	r := rig.On(t, node.Endpoints)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	const unreachable, other, each = 0, 1, 40
	owner, source, sink := r.Start(), r.Source(), r.Sink()
	queue := fillKeyQueue(t, r, source, unreachable, keyQueues)
	owner.Stop()
	onReplica(t, node, r, queue, "stop_server")

	r.MustRun("clean")
	require.Len(t, r.QueueNames(queue), 1, "a queue that does not answer is not known to be empty")

	owner = r.Start()
	hurry(t, r, rig.Key(unreachable))
	source.SendEach(2, each, delayMs(50))
	rig.Await(t, rig.Patience, "another key to go on", func() bool { return len(sink.All().OfKey(other)) == each })

	// The order shows that nothing passed the messages that were out of reach.
	onReplica(t, node, r, queue, "restart_server")
	sink.Expect(source.Sent)
	assert.NotContains(t, owner.Log(), "connection lost")
	r.AwaitQueues(keyQueues, 0)
}

// sufferForgottenQueue kills the broker before it has written down its newest quorum queue.
func sufferForgottenQueue(t *testing.T, node *rig.Node) {
	r := rig.On(t, node.Endpoints)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	r.Start()
	load := r.Load()
	load.Add(&rig.Feed{Keys: 1, Window: 5000, Step: 10, Headers: delayMs(hourMs)})
	rig.Await(t, rig.Patience, "a key queue", func() bool { return len(r.QueueNames(keyQueues)) > 0 })
	// Time for acknowledgements that should not be sent.
	time.Sleep(150 * time.Millisecond)
	node.Kill()
	node.Start()
	hurry(t, r, rig.Key(0))
	assert.NotEmpty(t, load.Drain())
}

func TestFaultKillWhileQueuesAreMade(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	instances, source, sink := startPair(r), r.Source(), r.Sink()
	source.Persistent = true
	const keys = 8
	for round := range 2 {
		for key := round * keys; key < (round+1)*keys; key++ {
			source.SendMany(key, 80, delayMs(200))
		}
		rig.Await(t, rig.Patience, "a new queue", func() bool { return len(r.QueueNames(keyQueues+rig.Key(round*keys)+"_")) > 0 })
		instances.killOwner()
	}
	audit := sink.Settle(source.Sent, rig.Patience).Audit(source.Sent)
	assert.Zero(t, audit.Missing, "missing")
	assert.Zero(t, audit.Reordered, "out of order")
	r.AwaitQueues(keyQueues, 0)
}
