package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// crowd is three publishers who flood one lock with many keys, and a fourth with a few busy ones.
func crowd(tr *trial, keys int, delay time.Duration) (feeds []*rig.Feed) {
	for range 3 {
		feeds = append(feeds, tr.feed(rig.Feed{Keys: keys / 3, Window: keys / 2}, delay, "account"))
	}
	return append(feeds, tr.feed(rig.Feed{Keys: 4, Window: 40}, delay, "account"))
}

// handOver has a crowd build up and drain while it goes on publishing, and kills the owner at each step.
func handOver(t *testing.T, r *rig.Rig, keys int, delay time.Duration) {
	instances, pause := startPair(r), seededPauses()
	tr := newTrial(t, r)
	feeds := crowd(tr, keys, delay)
	awaitCrowd := func(n int) {
		rig.Await(t, rig.Patience, "keys to be waiting", func() bool { return ownerView(t, r).Totals.WaitingKeys > n })
	}
	awaitCrowd(keys / 10)
	tr.suffer("kill -9 as a crowd arrives", instances.killOwner)
	awaitCrowd(keys / 2)
	for range quickOrFull(0, 3) {
		pause(4 * time.Second)
		tr.suffer("kill -9 with a crowd waiting", instances.killOwner)
	}
	// The trial has two deep backlogs, and each may have left a queue behind in a crash.
	assert.LessOrEqual(t, len(r.QueueNames(keyQueues)), 4, "a crowd must not get a queue each")

	for _, f := range feeds {
		tr.Resize(f, 10)
	}
	tr.hurry()
	for _, left := range quickOrFull([]int{keys / 20}, []int{keys / 4, keys / 20, 10}) {
		rig.Await(t, 2*rig.Patience, "the crowd to drain", func() bool { return tr.Owed(feeds[0]) <= left })
		tr.suffer("kill -9 as the crowd drains", instances.killOwner)
	}
	tr.audit()
	r.AwaitQueues(keyQueues, 0)
}

func TestFaultCrowdBehindALock(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) { handOver(t, r, 600, 40*time.Millisecond) })
}

func TestFaultFloodOfKeysBehindALock(t *testing.T) {
	handOver(t, rig.New(t), 9000, 10*time.Millisecond)
}
