package integration

import (
	"cmp"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractInitDeclaresTheTopology(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	r.MustRun("init")

	// The broker refuses a declaration that differs, so these are what the original's publishers may declare.
	ch := r.Channel()
	for _, exchange := range []string{"qps_exchange", "qps_unknown_exchange", "qps_control", "qps_admin"} {
		require.NoError(t, ch.ExchangeDeclarePassive(exchange, "", true, false, false, false, nil))
	}
	declareOriginalsExchanges(t, ch)

	assert.Subset(t, r.QueueNames("qps_"), []string{"qps_ingress", rig.DeadQueue})
	assert.NotEmpty(t, r.QueueNames(waitQueues))
	assert.LessOrEqual(t, len(r.QueueNames("qps_")), mostFixedQueues)
	for _, q := range r.Queues() {
		if q.Name != rig.Destination {
			assert.True(t, q.Durable, q.Name)
			assert.Equal(t, cmp.Or(os.Getenv("QPS_QUEUE_TYPE"), "classic"), q.Type, q.Name)
			assert.NotContains(t, q.Arguments, "x-max-length", q.Name)
		}
	}

	r.Source().SendMany(0, 3, nil)
	rig.Await(t, rig.Patience, "messages to wait in ingress", func() bool { return r.Ready("qps_ingress") == 3 })
	assert.Zero(t, r.Ready(rig.Destination))
}

func TestContractAutoQueueTypeFollowsWhatExists(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init", "--queue-type", "quorum")
	requireOneLineFailure(t, r.Run("init", "--queue-type", "classic"), 1, "quorum", "--queue-type")
	r.Start("--queue-type", "auto")
	r.Source().SendMany(0, deepBacklog, delayMs(hourMs))
	r.AwaitQueues(keyQueues, 1)
	for _, q := range r.Queues() {
		if q.Name == r.QueueNames(keyQueues)[0] {
			assert.Equal(t, "quorum", q.Type)
		}
	}
}

// leaveBacklogs runs a sidecar until each key has a queue, and returns the queues.
func leaveBacklogs(t *testing.T, r *rig.Rig, source *rig.Source, keys int, prefix string, options ...string) (queues []string) {
	t.Helper()
	sidecar := r.Start(options...)
	for key := range keys {
		queues = append(queues, fillKeyQueue(t, r, source, key, prefix))
	}
	sidecar.Stop()
	r.AwaitQueues(strings.TrimSuffix(prefix, "key_")+"commands_", 0)
	return queues
}

func purgeQueue(t *testing.T, r *rig.Rig, queue string) {
	t.Helper()
	_, err := r.Channel().QueuePurge(queue, false)
	require.NoError(t, err)
}

func TestContractCleanDeletesOnlyIdleKeyQueues(t *testing.T) {
	t.Parallel()
	r, otherVhost := rig.New(t), rig.New(t)
	queues := leaveBacklogs(t, r, r.Source(), 2, keyQueues)
	purgeQueue(t, r, queues[0])
	otherVhost.Queue(queues[0], nil)
	r.Queue("qps_keys_of_the_users", nil)
	others := len(r.Queues()) - len(queues)

	r.MustRun("clean")
	assert.Equal(t, queues[1:], r.QueueNames(keyQueues))
	assert.NotZero(t, r.Ready(queues[1]))
	assert.Len(t, r.Queues(), others+1)
	assert.Equal(t, []string{queues[0], rig.Destination}, otherVhost.QueueNames(""))
}

func TestContractCleanDuringABurstLosesNothing(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, deepBacklog, delayMs(10))
	// Through the whole life of the key's queue: made, filled, drained and deleted.
	for end := time.Now().Add(deepBacklog*10*time.Millisecond + 5*time.Second); time.Now().Before(end); {
		clean := r.Launch("clean")
		source.SendEach(2, 25, delayMs(1))
		clean.Output()
		time.Sleep(500 * time.Millisecond)
	}
	sink.Expect(source.Sent)
}

func TestContractNamespacesAreIndependent(t *testing.T) {
	r := running(t)
	r.Start("--namespace", "blue-2")
	plain, blue, inbox := r.Publisher(), r.Publisher(), r.Inbox(rig.Destination)
	blue.Exchange = "qps.blue-2_exchange"
	for range 2 {
		plain.Text("plain", keyed("a", hourMs))
		blue.Text("blue", keyed("a", hourMs))
	}
	blue.Text("keyless", nil)
	assert.ElementsMatch(t, []string{"plain", "blue"}, inbox.Expect(2).Bodies())
	r.Inbox("qps.blue-2_dead").Expect(1)
	assert.Zero(t, r.Ready(rig.DeadQueue))
}

func TestContractNamespacesLeaveEachOthersQueuesAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init", "--namespace", "key")
	source := r.Source()
	source.Exchange = "qps.key_exchange"
	idle := leaveBacklogs(t, r, source, 1, "qps.key_key_", "--namespace", "key")
	purgeQueue(t, r, idle[0])
	assert.Empty(t, r.QueueNames("qps_"))

	r.Start().Stop()
	r.MustRun("clean", "--namespace", "ke")
	assert.Equal(t, idle, r.QueueNames("qps.key_key_"))
	r.MustRun("clean", "--namespace", "key")
	assert.Empty(t, r.QueueNames("qps.key_key_"))
}
