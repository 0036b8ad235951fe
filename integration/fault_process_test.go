package integration

import (
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// seededPauses returns a function that sleeps for up to the given time, the same on every run.
func seededPauses() func(most time.Duration) {
	random := rand.New(rand.NewPCG(1, 2))
	return func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
}

func TestFaultKill(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		instances, pause := startPair(r), seededPauses()
		tr := newTrial(t, r)
		var outages []time.Duration
		for range quickOrFull(1, 10) {
			for range 3 {
				pause(time.Second)
				outages = append(outages, tr.suffer("kill -9", instances.killOwner))
			}
			pause(time.Second)
			tr.suffer("kill -9, and again as the standby takes over", func() {
				instances.killOwner()
				pause(2500 * time.Millisecond)
				instances.killOwner()
			})
		}
		assertFailover(t, promisedFailover, outages...)
		tr.audit()
	})
}

func TestFaultCleanStopRepeatsNothing(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		instances, pause := startPair(r), seededPauses()
		tr := newTrial(t, r)
		var outages []time.Duration
		for range quickOrFull(3, 10) {
			pause(time.Second)
			outages = append(outages, tr.suffer("SIGTERM", func() { instances.replace((*rig.Process).Stop) }))
		}
		assertFailover(t, promisedFailover, outages...)
		assert.Zero(t, tr.audit(), "duplicates")
	})
}

// shortenHeartbeat keeps the quick form quick. It returns the promised failover when an owner falls silent.
func shortenHeartbeat(r *rig.Rig) time.Duration {
	if fullFaults() {
		return promisedFailover + 3*5*time.Second
	}
	r.Sidecar.AMQP += "?heartbeat=2"
	return promisedFailover + 3*2*time.Second
}

func TestFaultFreeze(t *testing.T) {
	t.Parallel()
	onQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		promised := shortenHeartbeat(r)
		instances := startPair(r)
		tr := newTrial(t, r)
		tr.stalls = true
		tr.suffer("a freeze that outlasts only the lease", func() {
			instances.owner.Signal(syscall.SIGSTOP)
			time.Sleep(1500 * time.Millisecond)
			instances.owner.Signal(syscall.SIGCONT)
		})
		var outages []time.Duration
		for range quickOrFull(1, 3) {
			frozen := instances.findOwner(t)
			outages = append(outages, tr.suffer("SIGSTOP", func() { frozen.Signal(syscall.SIGSTOP) }))

			repeated := func() int { return tr.Arrivals().Where(tr.free.Has).Audit(0).Duplicates }
			before, logged := repeated(), len(frozen.Log())
			tr.suffer("SIGCONT", func() {
				frozen.Signal(syscall.SIGCONT)
				rig.Await(t, rig.Patience, "the old owner to stand by", func() bool { return strings.Contains(frozen.Log()[logged:], "standing by") })
			})
			// Hundreds wait in its socket. Only a write that the freeze interrupted can still go out.
			assert.LessOrEqual(t, repeated()-before, 10, "duplicates after the old owner woke")
			assert.NotContains(t, frozen.Log()[logged:], "releasing")
		}
		assertFailover(t, promised, outages...)
		tr.audit()
	})
}

// With no owner, clean becomes one for a moment and deletes queues itself.
func TestFaultCleanBetweenOwners(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner, pause := r.Start(), seededPauses()
	tr := newTrial(t, r)
	for range quickOrFull(1, 8) {
		r.MustRun("clean")
		tr.suffer("clean, racing a start", func() {
			owner.Stop()
			clean := r.Launch("clean")
			pause(1500 * time.Millisecond)
			owner = r.Standby()
			clean.Output()
		})
	}
	assert.Zero(t, tr.audit(), "duplicates")
}
