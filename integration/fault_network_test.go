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
	var outages []time.Duration
	for _, roles := range append(slices.Collect(slices.Chunk(alone, 1)), connectionRoles) {
		owner := instances.findOwner(t)
		proxies, sessions := wiring[owner].Open(len(connectionRoles)), strings.Count(owner.Log(), "standing by")
		outage := tr.suffer(kind+" of "+strings.Join(roles, ", "), func() {
			for _, role := range roles {
				breakOne(proxies[slices.Index(connectionRoles, role)])
			}
			owner.AwaitLogCount("standing by", sessions+1)
		})
		outages = append(outages, outage)
	}
	assertFailover(t, promised, outages...)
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
	queueless := tr.feed(rig.Feed{Keys: 1, Window: 1100}, 40*time.Millisecond, "")
	goesOn := func() {
		since := rig.Now() + settling
		rig.Await(t, rig.Patience, "the key with no queue to go on", func() bool { return tr.Latest(queueless).At > since })
	}
	goesOn()
	tr.awaitFlow()
	assert.NotContains(t, instances.owner.Log(), "connection lost")

	tr.suffer("kill -9 with the management API down", instances.owner.Kill)
	goesOn()
	require.NoError(t, proxy.Start())
	rig.Await(t, rig.Patience, "the queue that could not be made", func() bool { return tr.queueOf(queueless) != "" })
	tr.audit()
}

func TestFaultManagementAPIDownStopsNoIntake(t *testing.T) {
	r := rig.New(t)
	proxy, url := rig.Proxy(t, r.Sidecar.Management)
	r.Sidecar.Management = url
	r.Start()
	proxy.Stop()

	source, sink := r.Source(), r.Sink()
	source.Size = 1 << 20
	source.SendMany(0, 160, delayMs(hourMs))
	awaitWaiting(t, r, source.Sent-1)
	source.SendMany(1, 1, delayMs(0))
	requireExactly(t, sink, 1, 1)
	hurry(t, r, rig.Key(0))
	sink.Expect(source.Sent)
}

// A release that runs up a long debt waits until that is stored, and its key's newer messages must not get ahead meanwhile.
func TestFaultOrderIsKeptThroughACrashWhileTheBrokerIsSlow(t *testing.T) {
	t.Parallel()
	for _, role := range quickOrFull([]string{"release"}, []string{"release", "park"}) {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			instances, wiring := wiredPair(t, r)
			source, sink := r.Source(), r.Sink()
			rig.LagReplies(t, wiring[instances.owner].Open(len(connectionRoles))[slices.Index(connectionRoles, role)], 2500*time.Millisecond)
			// Each key is at another stage when the owner dies.
			const keys = 8
			for key := range keys {
				source.SendMany(key, 70, delayMs(hourMs))
				time.Sleep(500 * time.Millisecond)
			}
			instances.owner.Kill()
			for key := range keys {
				hurry(t, r, rig.Key(key))
			}
			audit := sink.Settle(source.Sent, rig.Patience).Audit(source.Sent)
			assert.Zero(t, audit.Missing, "missing")
			assert.Zero(t, audit.Reordered, "out of order")
		})
	}
}
