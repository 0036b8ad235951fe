package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

const overflowQueues = "qps_overflow_"

// crowd is three publishers who flood one lock with many keys, and a fourth with a few busy ones.
func crowd(tr *trial, keys int, delay time.Duration) (feeds []*rig.Feed) {
	for range 3 {
		feeds = append(feeds, tr.feed(rig.Feed{Keys: keys / 3, Window: keys / 2}, delay, "account"))
	}
	return append(feeds, tr.feed(rig.Feed{Keys: 4, Window: 40}, delay, "account"))
}

func awaitOverflow(tr *trial) {
	tr.t.Helper()
	rig.Await(tr.t, rig.Patience, "an overflow queue", func() bool { return len(tr.r.QueueNames(overflowQueues)) > 0 })
}

// handOver takes a crowd into an overflow queue and out again while it goes on publishing, and kills the owner at each step.
func handOver(t *testing.T, r *rig.Rig, keys int, delay time.Duration) {
	instances, pause := startPair(r), seededPauses()
	tr := newTrial(t, r)
	feeds := crowd(tr, keys, delay)
	awaitOverflow(tr)
	tr.suffer("kill -9 as keys move into the overflow", instances.killOwner)
	// That may have come before any had moved, and the next owner then starts the wait again.
	rig.Await(t, rig.Patience, "the overflow to fill", func() bool {
		return slices.ContainsFunc(r.Queues(), func(q rig.QueueInfo) bool { return strings.HasPrefix(q.Name, overflowQueues) && q.Messages > keys/2 })
	})
	for range quickOrFull(0, 3) {
		pause(4 * time.Second)
		tr.suffer("kill -9 with the overflow full", instances.killOwner)
	}
	assert.Len(t, r.QueueNames(overflowQueues), 1)
	// A stall gives one to each key that had been let out.
	assert.Less(t, len(r.QueueNames(keyQueues)), 100, "a crowd must not get a queue each")

	for _, f := range feeds {
		tr.Resize(f, 10)
	}
	tr.hurry()
	for _, left := range quickOrFull([]int{keys / 20}, []int{keys / 4, keys / 20, 10}) {
		rig.Await(t, 2*rig.Patience, "the overflow to drain", func() bool { return tr.Owed(feeds[0]) <= left })
		tr.suffer("kill -9 as the overflow drains", instances.killOwner)
	}
	tr.audit()
	r.AwaitQueues(overflowQueues, 0)
}

func TestFaultOverflowOfKeysThatHaveWaited(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) { handOver(t, r, 600, 40*time.Millisecond) })
}

func TestFaultOverflowOfAFlood(t *testing.T) {
	handOver(t, rig.New(t), 9000, 10*time.Millisecond)
}
