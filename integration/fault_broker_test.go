package integration

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// These tests boot their brokers before t.Parallel, since a boot takes both cores.

func TestFaultBroker(t *testing.T) {
	node := rig.NewBroker(t, rig.BrokerOptions{}).Nodes[0]
	each := func(name string, test func(*testing.T, *rig.Node, *pair, *trial)) {
		for _, queueType := range faultQueueTypes() {
			t.Run(name+"/"+queueType, func(t *testing.T) {
				r := rig.On(t, node.Endpoints)
				r.Env = []string{"QPS_QUEUE_TYPE=" + queueType}
				test(t, node, startPair(r), newTrial(t, r))
			})
		}
	}
	// Beside other tests, rabbitmqctl takes tens of seconds.
	each("memory alarm", sufferAlarm)
	t.Run("a quorum queue out of reach", func(t *testing.T) { sufferUnreachableQueue(t, node) })
	t.Parallel()
	each("kill -9", sufferBrokerCrashes)
	if fullFaults() {
		t.Run("kill -9 with a young quorum queue", func(t *testing.T) { sufferForgottenQueue(t, node) })
	}
}

func sufferAlarm(t *testing.T, node *rig.Node, instances *pair, tr *trial) {
	tr.stalls = true
	tr.suffer("memory alarm", func() {
		node.Ctl("set_vm_memory_high_watermark", "0")
		instances.owner.AwaitLog("has an alarm")
		// The long one outlasts three heartbeats, and the owner's patience with its pings.
		time.Sleep(quickOrFull(2*time.Second, 20*time.Second))
		node.Ctl("set_vm_memory_high_watermark", "0.6")
	})
	time.Sleep(time.Second)
	assert.Zero(t, tr.audit(), "duplicates")
}

func sufferBrokerCrashes(t *testing.T, node *rig.Node, _ *pair, tr *trial) {
	const xDelay = 20 * time.Second
	delayed := &rig.Feed{First: 1, Keys: 1, Window: 20, Step: 20, Headers: amqp.Table{"qps-delay": 0, "x-delay": xDelay.Milliseconds()}}
	tr.Add(delayed)
	rig.Await(t, rig.Patience, "delayed messages", func() bool { return ownerView(t, tr.r).Totals.Delayed >= delayed.Window })
	tr.Resize(delayed, 0)
	pause := seededPauses()
	for range quickOrFull(1, 3) {
		pause(2 * time.Second)
		tr.suffer("kill -9 of the broker, and its boot", func() {
			node.Kill()
			node.Start()
		})
	}
	tr.audit()
	assert.GreaterOrEqual(t, tr.Arrivals().Where(delayed.Has).Latency(0), xDelay)
}

func TestFaultStrictBroker(t *testing.T) {
	authority := rig.NewIdentity(t, "authority", nil)
	conf, secured := rig.TLSListeners(t, authority)
	node := rig.NewBroker(t, rig.BrokerOptions{
		Conf:     append(conf, "consumer_timeout = 15000"),
		Advanced: "[{rabbit, [{channel_tick_interval, 500}]}].",
	}).Nodes[0]
	t.Parallel()

	t.Run("consumer timeout", func(t *testing.T) {
		t.Parallel()
		outwaitConsumerTimeout(t, rig.On(t, node.Endpoints), quickOrFull(18*time.Second, 45*time.Second))
	})
	t.Run("TLS and credentials from files", func(t *testing.T) {
		t.Parallel()
		r := rig.On(t, node.Endpoints)
		const password = "p@ss/w:rd, 100% #secret"
		account := secured(r.UserWithPassword(password, rig.Everything, "management"))
		r.Sidecar = withoutCredentials(t, account)
		client := rig.NewIdentity(t, "sidecar", authority).File
		r.Env = []string{
			"QPS_USERNAME_FILE=" + secretFile(t, account.Username()), "QPS_PASSWORD_FILE=" + secretFile(t, password),
			"QPS_CERT_FILE=" + client, "QPS_KEY_FILE=" + client,
		}
		requireRefusal(t, r.Run("start"), "--ca-file")
		r.Env = append(r.Env, "QPS_CA_FILE="+authority.File)
		instances := startPair(r)
		tr := newTrial(t, r)
		tr.suffer("kill -9", instances.killOwner)
		tr.audit()
		assert.NotContains(t, instances.owner.Log(), "secret")
	})
}

func outwaitConsumerTimeout(t *testing.T, r *rig.Rig, wait time.Duration) {
	owner := r.Start()
	tr := newTrial(t, r)
	r.Queue("slow", nil)
	r.Queue("control", nil)
	source, sink := r.Source(), r.SinkOn("slow")
	source.RoutingKey = "slow"
	source.SendMany(0, 2, delayMs(int(wait.Milliseconds())))
	source.SendMany(1, 2, amqp.Table{"x-delay": wait.Milliseconds(), "qps-delay": 0})
	source.SendMany(2, 2, amqp.Table{"qps-batch-size": 10, "qps-batch-timeout": wait.Milliseconds()})

	// A consumer that does sit on a message shows that the timeout is in force.
	control := r.Channel()
	require.NoError(t, control.Publish("", "control", false, false, amqp.Publishing{}))
	_, err := control.Consume("control", "", false, false, false, false, nil)
	require.NoError(t, err)

	for key, got := range sink.Expect(source.Sent).ByKey() {
		assert.GreaterOrEqual(t, got[1].At-got[0].Sent, wait-5*time.Millisecond, "the wait of key %d", key)
		assert.Less(t, got[1].At-got[0].Sent, wait+busyMachine, "the wait of key %d", key)
	}
	rig.Await(t, rig.Patience, "the broker to time a consumer out", control.IsClosed)
	assert.NotContains(t, owner.Log(), "connection lost")
	assert.Zero(t, tr.audit(), "duplicates")
}

func withoutCredentials(t *testing.T, e rig.Endpoints) rig.Endpoints {
	for _, raw := range []*string{&e.AMQP, &e.Management} {
		u, err := url.Parse(*raw)
		require.NoError(t, err)
		u.User = nil
		*raw = u.String()
	}
	return e
}

func secretFile(t *testing.T, line string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(line+"\n"), 0o600))
	return path
}

// nodeList is the value of --connection and --management for a cluster.
func nodeList(nodes ...rig.Endpoints) rig.Endpoints {
	var amqpURLs, managementURLs []string
	for _, node := range nodes {
		amqpURLs, managementURLs = append(amqpURLs, node.AMQP), append(managementURLs, node.Management)
	}
	return rig.Endpoints{AMQP: strings.Join(amqpURLs, ","), Management: strings.Join(managementURLs, ",")}
}

func TestFaultCluster(t *testing.T) {
	nodes := rig.NewBroker(t, rig.BrokerOptions{Nodes: 3}).Nodes
	t.Parallel()
	// The rig, and with it the leaders of all queues, is on the second node; the instances are on the first.
	r := rig.On(t, nodes[1].Endpoints)
	r.API("DELETE", queuePath(rig.Destination), nil, nil)
	r.Queue(rig.Destination, amqp.Table{"x-queue-type": "quorum"})
	r.MustRun("init")
	first, second, third := nodes[0].In(r.Vhost), nodes[1].In(r.Vhost), nodes[2].In(r.Vhost)
	r.Sidecar = rig.Endpoints{AMQP: nodeList(first, second, third).AMQP, Management: nodeList(second, third, first).Management}
	instances := startPair(r)
	tr := newTrial(t, r, third, second, first)
	tr.stalls = true
	require.Equal(t, "quorum", ownerView(t, r).Owner.QueueType, "three nodes get quorum queues unasked")

	for _, queue := range []string{"qps_ingress", "qps_owner", stateQueue, tr.queueOf(tr.queued)} {
		var info struct{ Node string }
		r.API("GET", queuePath(queue), nil, &info)
		require.Equal(t, nodes[1].Name, info.Node, "the leader of %s", queue)
	}
	tr.suffer("kill -9 of the queues' leader", nodes[1].Kill)
	// As a node comes back, its dead consumers take messages for a moment, and give them back out of order.
	tr.sufferReordering("a node's return", nodes[1].Start)
	awaitReplicas(tr)
	for _, node := range quickOrFull(nil, nodes) {
		tr.suffer("a node's clean stop", node.Stop)
		tr.sufferReordering("a node's return", node.Start)
		awaitReplicas(tr)
	}

	// Last, because a later change of leader would free any message that this leaves with a dead consumer.
	used := nodeUsedBy(instances.findOwner(t), nodes)
	tr.suffer("kill -9 of the owner's node", used.Kill)
	tr.sufferReordering("a node's return", used.Start)
	tr.audit()

	if fullFaults() {
		alone := rig.On(t, nodes[1].Endpoints)
		alone.Start()
		nodes[2].Stop()
		requireNamesNotReused(t, alone)
	}
}

// awaitReplicas waits until the cluster can spare a node again. A key's queue that was made
// as a node booted may never get its replica there, and then waits out the next fault.
func awaitReplicas(tr *trial) {
	tr.t.Helper()
	needed := slices.DeleteFunc(tr.r.QueueNames(""), func(name string) bool { return strings.HasPrefix(name, keyQueues) })
	needed = append(needed, tr.queueOf(tr.queued))
	rig.Await(tr.t, rig.Patience, "a quorum to spare", func() bool {
		err := tr.r.TryAPI("GET", "health/checks/node-is-quorum-critical", nil, nil)
		return err == nil || strings.Contains(err.Error(), keyQueues) &&
			!slices.ContainsFunc(needed, func(name string) bool { return strings.Contains(err.Error(), strconv.Quote(name)) })
	})
}

// nodeUsedBy is the node that an instance last said it was connected to.
func nodeUsedBy(instance *rig.Process, nodes []*rig.Node) *rig.Node {
	log := instance.Log()
	line, _, _ := strings.Cut(log[strings.LastIndex(log, "standing by"):], "\n")
	return nodes[slices.IndexFunc(nodes, func(node *rig.Node) bool {
		u, err := url.Parse(node.AMQP)
		return err == nil && strings.Contains(line, u.Host)
	})]
}
