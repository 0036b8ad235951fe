package integration

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// The paths below are what an operator deletes in the management API.
func queuePath(name string) string    { return "queues/{vhost}/" + url.PathEscape(name) }
func contentsPath(name string) string { return queuePath(name) + "/contents" }
func exchangePath(name string) string { return "exchanges/{vhost}/" + name }

// awaitTopology waits until every fixed queue, exchange and binding is there.
func awaitTopology(t *testing.T, r *rig.Rig) {
	t.Helper()
	type binding struct{ Source, Destination string }
	want := []binding{
		{"qps_unknown_exchange", "qps_ingress"}, {"qps_control", "qps_holds"}, {"qps_admin", "qps_replay"},
		{"", rig.DeadQueue}, {"", "qps_owner"}, {"", stateQueue},
	}
	rig.Await(t, rig.Patience, "the topology to be whole", func() bool {
		var have []binding
		r.API("GET", "bindings/{vhost}", nil, &have)
		return !slices.ContainsFunc(want, func(b binding) bool { return !slices.Contains(have, b) }) &&
			r.TryAPI("GET", exchangePath(rig.Exchange), nil, nil) == nil && r.Run("status").Code == 0
	})
}

// requireSideDoorsWork tries holds, dead letters, replay and commands.
func requireSideDoorsWork(t *testing.T, r *rig.Rig) {
	t.Helper()
	key := rig.UniqueName()
	backOff(r, key, "1h")
	awaitHeld(t, r, key)

	missing, publisher := rig.UniqueName(), r.Publisher()
	publisher.PublishTo(missing, amqp.Publishing{Headers: keyed(missing, 0)})
	rig.Await(t, rig.Patience, "a dead letter", func() bool { return r.Ready(rig.DeadQueue) == 1 })
	r.Queue(missing, nil)
	r.MustRun("dead", "replay")
	r.Inbox(missing).Await(1)
}

// eachOrAll deletes the paths one by one in the full form, and otherwise together.
func eachOrAll(tr *trial, paths []string, then func()) {
	tr.t.Helper()
	for some := range slices.Chunk(paths, quickOrFull(len(paths), 1)) {
		tr.suffer("DELETE "+strings.Join(some, " "), func() {
			for _, path := range some {
				tr.r.API("DELETE", path, nil, nil)
			}
			awaitTopology(tr.t, tr.r)
			then()
		})
	}
}

func TestFaultHealsWithNothingLost(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	instances := startPair(r)
	tr := newTrial(t, r)
	eachOrAll(tr, []string{
		contentsPath("qps_owner"), contentsPath("qps_holds"), contentsPath("qps_replay"), contentsPath(rig.DeadQueue),
		exchangePath(rig.Exchange), exchangePath("qps_control"), exchangePath("qps_admin"),
		queuePath(rig.DeadQueue), queuePath("qps_holds"), queuePath("qps_replay"), queuePath("qps_owner"),
	}, func() {})
	requireSideDoorsWork(t, r)

	// The audit's key at one an hour shows whether the state was written again.
	for _, path := range []string{contentsPath(stateQueue), queuePath(stateQueue)} {
		owner := instances.findOwner(t)
		const rewriting = "is being written again"
		before := strings.Count(owner.Log(), rewriting)
		tr.suffer("DELETE "+path+", then kill -9", func() {
			r.API("DELETE", path, nil, nil)
			// A compaction may get there first, and says nothing.
			began := time.Now()
			rig.Await(t, rig.Patience, "the state to be written again", func() bool {
				return strings.Count(owner.Log(), rewriting) > before || time.Since(began) > 6*time.Second
			})
			r.MustRun("pause", "any key", "--for", "1s") // answered once all before it is stored
			instances.killOwner()
		})
	}
	tr.audit()
}

// These deletions destroy messages. All that is published afterwards must arrive.
func TestFaultHealsAfterMessagesAreDestroyed(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		r.Start()
		tr := newTrial(t, r)
		for _, path := range []func(string) string{contentsPath, queuePath} {
			rig.Await(t, rig.Patience, "a key queue", func() bool { return tr.queueOf(tr.queued) != "" })
			tr.suffer("DELETE "+path("qps_key_"), func() {
				r.API("DELETE", path(tr.queueOf(tr.queued)), nil, nil)
				tr.WriteOff(tr.queued)
			})
		}
		eachOrAll(tr, []string{contentsPath("qps_ingress"), exchangePath("qps_unknown_exchange"), queuePath("qps_ingress")}, func() {
			for _, f := range tr.feeds {
				tr.WriteOff(f)
			}
		})
		tr.audit()
	})
}

func TestFaultHealsAfterTheWaitingQueuesAreDeleted(t *testing.T) {
	r := running(t)
	publisher, inbox, tiers := r.Publisher(), r.Inbox(rig.Destination), r.QueueNames(waitQueues)
	require.NotEmpty(t, tiers)
	send := func(body string) {
		publisher.Text(body, amqp.Table{"x-delay": 6000})
		sendGate(publisher, "a", 6*time.Second)
		publisher.Text(body, keyed("a", 0))
	}
	for _, path := range []func(string) string{queuePath, contentsPath}[:quickOrFull(1, 2)] {
		send("destroyed")
		time.Sleep(settling)
		for _, tier := range tiers {
			r.API("DELETE", path(tier), nil, nil)
		}
		r.AwaitQueues(waitQueues, len(tiers))
		body := rig.UniqueName()
		send(body)
		rig.Await(t, rig.Patience, "the next messages, which must not wait for those that are gone", func() bool {
			return strings.Count(strings.Join(inbox.All().Bodies(), " "), body) >= 2
		})
		rig.Await(t, rig.Patience, "what is gone to be counted no more", func() bool {
			totals := ownerView(t, r).Totals
			return totals.Waiting+totals.Delayed == 0
		})
	}
}
