package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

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

func marks(r *rig.Rig) (names []string) {
	var exchanges []struct{ Name string }
	r.API("GET", "exchanges/{vhost}", nil, &exchanges)
	for _, exchange := range exchanges {
		names = append(names, exchange.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "qps_empty_") })
}

// sufferBrokenQueues has two quorum queues that count as empty and do not answer.
// One is full and comes back; the other is as a declaration that was cut short leaves it.
func sufferBrokenQueues(t *testing.T, node *rig.Node) {
	r := rig.On(t, node.Endpoints)
	r.Env = []string{"QPS_QUEUE_TYPE=quorum"}
	const full, halfMade, other, each = 0, 1, 2, 40
	names := mgmt.NewNames("")
	queueOf := func(key int) string { return names.Backlog(qps.QueueID{Name: rig.Key(key)}) }

	owner, source, sink := r.Start(), r.Source(), r.Sink()
	for _, key := range []int{full, halfMade} {
		r.MustRun("pause", rig.Key(key))
		source.SendMany(key, each, delayMs(1))
		rig.Await(t, rig.Patience, "a backlog", func() bool { return len(r.QueueNames(queueOf(key))) == 1 && r.Ready(queueOf(key)) == each })
	}
	owner.Stop()
	onReplica(t, node, r, queueOf(full), "stop_server")
	onReplica(t, node, r, queueOf(halfMade), "force_delete_server")
	for _, queue := range []string{queueOf(halfMade), queueOf(99)} {
		r.API("PUT", exchangePath(names.Mark(queue)), map[string]any{"type": "fanout", "durable": true, "internal": true}, nil)
	}

	r.MustRun("clean")
	require.Len(t, r.QueueNames(queueOf(full)), 1, "a queue that does not answer is not known to be empty")

	owner = r.Start()
	for _, key := range []int{full, halfMade, other} {
		r.MustRun("resume", rig.Key(key))
		source.SendMany(key, each, delayMs(1))
	}
	got := sink.Await(2*each, rig.Patience)
	assert.Empty(t, got.OfKey(full), "nothing passes the messages that are out of reach")
	owner.AwaitLog("waiting for a queue")

	onReplica(t, node, r, queueOf(full), "restart_server")
	sink.Expect(source.Sent - each)
	assert.NotContains(t, owner.Log(), "connection lost")
	r.AwaitQueues(keyQueues, 0)
	rig.Await(t, rig.Patience, "the marks to be removed", func() bool { return len(marks(r)) == 0 })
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
	rig.Await(t, rig.Patience, "the marks to be removed", func() bool { return len(marks(r)) == 0 })
}
