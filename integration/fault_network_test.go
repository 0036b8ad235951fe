package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// connectionRoles are in the order in which an instance connects.
var connectionRoles = []string{"consume", "release", "park"}

// wiredPair is a pair whose connections can fail one at a time.
func wiredPair(t *testing.T, r *rig.Rig) (*pair, map[*rig.Process]*rig.Wires) {
	wiring := map[*rig.Process]*rig.Wires{}
	start := func(how func(*rig.Rig, ...string) *rig.Process) *rig.Process {
		wired := r.For(t)
		wires, url := rig.NewWires(t, r.Sidecar.AMQP, 200)
		wired.Sidecar.AMQP = url
		p := how(wired)
		wiring[p] = wires
		return p
	}
	return &pair{r, start((*rig.Rig).Start), start((*rig.Rig).Standby)}, wiring
}

// breakConnections breaks each of the owner's connections alone, and then all three.
func breakConnections(t *testing.T, r *rig.Rig, kind string, promised time.Duration, breakOne func(*toxiproxy.Proxy)) {
	instances, wiring := wiredPair(t, r)
	tr := newTrial(t, r)
	alone := quickOrFull([]string{"release"}, connectionRoles)
	for _, roles := range append(slices.Collect(slices.Chunk(alone, 1)), connectionRoles) {
		owner := instances.findOwner(t)
		proxies, sessions := wiring[owner].Open(len(connectionRoles)), strings.Count(owner.Log(), "standing by")
		outage := tr.suffer(kind+" of "+strings.Join(roles, ", "), func() {
			for _, role := range roles {
				breakOne(proxies[slices.Index(connectionRoles, role)])
			}
			owner.AwaitLogCount("standing by", sessions+1)
		})
		assertFailover(t, promised, outage)
	}
	tr.audit()
}

func TestFaultConnectionsCut(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		breakConnections(t, r, "cut", promisedFailover, (*toxiproxy.Proxy).Stop)
	})
}

func TestFaultConnectionsBlackHoled(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		breakConnections(t, r, "black hole", shortenHeartbeat(r), func(proxy *toxiproxy.Proxy) { rig.BlackHole(t, proxy) })
	})
}

func TestFaultManagementAPIDown(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	proxy, url := rig.Proxy(t, r.Sidecar.Management)
	r.Sidecar.Management = url
	instances := startPair(r)
	tr := newTrial(t, r)

	proxy.Stop()
	unhoused := tr.feed(rig.Feed{Keys: 1, Window: 1100}, 40*time.Millisecond, "")
	instances.owner.AwaitLog("waiting for a queue")
	since := rig.Now()
	rig.Await(t, rig.Patience, "the key with no queue to go on from memory", func() bool { return tr.Latest(unhoused).At > since })
	tr.awaitFlow()
	assert.NotContains(t, instances.owner.Log(), "connection lost")

	tr.suffer("kill -9 with the management API down", func() {
		instances.owner.Kill()
		instances.standby.AwaitLog(proxy.Listen)
		time.Sleep(promisedFailover)
		assert.NotContains(t, instances.standby.Log(), "releasing", "without knowing which queues exist")
		require.NoError(t, proxy.Start())
	})
	rig.Await(t, rig.Patience, "the queue that could not be made", func() bool { return tr.queueOf(unhoused) != "" })
	tr.audit()
}

func TestFaultManagementAPIDownUntilMemoryIsFull(t *testing.T) {
	r := rig.New(t)
	proxy, url := rig.Proxy(t, r.Sidecar.Management)
	r.Sidecar.Management = url
	owner := r.Start()
	r.MustRun("pause", rig.Key(0))
	proxy.Stop()

	source, sink := r.Source(), r.Sink()
	source.Size = 1 << 20
	source.SendMany(0, 160, delayMs(0))
	owner.AwaitLog("waiting for a queue")
	time.Sleep(time.Second)
	assert.Positive(t, r.Ready("qps_ingress"), "what memory has no room for stays unread")

	require.NoError(t, proxy.Start())
	awaitWaiting(t, r, source.Sent)
	r.MustRun("resume", rig.Key(0))
	sink.Expect(source.Sent)
}
