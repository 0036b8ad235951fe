package integration

import (
	"maps"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// The tests named TestContract… hold on every supported broker, queue type and
// kind of user; scripts/test-faults.sh runs them on each.
//
// They judge time in ways that a slow machine cannot upset: "not before" counts
// from the publish, "at once" means "not in an hour", and a pace is a median.

const (
	keyQueues  = "qps_key_"
	waitQueues = "qps_wait_"

	hourMs = 3_600_000
	// shortWait is long enough for a test to line messages up behind it.
	shortWait = 3 * time.Second
	// longWait takes a message through several of the waiting queues.
	longWait = 9 * time.Second
	// deepBacklog is enough messages for a key to get a queue of its own, at a delay of 10 ms or more.
	deepBacklog = 1500
	// settling is how long it may take for what was read to be stored and acknowledged, which cannot be seen.
	settling = 2 * time.Second
)

// running is a parallel test's rig, with a sidecar that is releasing.
func running(t *testing.T, options ...string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t)
	r.Start(options...)
	return r
}

// withShortAndLongWait runs a test twice: with each of the two waits.
func withShortAndLongWait(t *testing.T, test func(t *testing.T, wait time.Duration)) {
	t.Helper()
	t.Parallel()
	t.Run("short", func(t *testing.T) { test(t, shortWait) })
	t.Run("long", func(t *testing.T) { test(t, longWait) })
}

// sendGate publishes a message, "gate", after which its key waits.
func sendGate(p *rig.Publisher, key string, wait time.Duration) {
	p.Text("gate", keyed(key, wait.Milliseconds()))
}

// keyed is the headers for a key and a delay, and any others.
func keyed(key, delay any, others ...amqp.Table) amqp.Table {
	headers := amqp.Table{"qps-key": key, "qps-delay": delay}
	for _, more := range others {
		maps.Copy(headers, more)
	}
	return headers
}

func delayMs(delay int) amqp.Table { return amqp.Table{"qps-delay": delay} }

// killWhenSettled is for a crash that should repeat nothing.
func killWhenSettled(sidecar *rig.Process) {
	time.Sleep(settling)
	sidecar.Kill()
}

// fillKeyQueue sends a backlog at one message an hour, and returns the key's queue once that holds some of it.
func fillKeyQueue(t *testing.T, r *rig.Rig, source *rig.Source, key int, prefix string) string {
	t.Helper()
	var names []string
	rig.Await(t, rig.Patience, "messages in the queue of "+rig.Key(key), func() bool {
		// What came before the queue was ready may stay elsewhere.
		source.SendMany(key, 100, delayMs(hourMs))
		time.Sleep(time.Second)
		names = r.QueueNames(prefix + rig.Key(key) + "_")
		return len(names) == 1 && r.Ready(names[0]) > 0
	})
	return names[0]
}

// hurry lifts the limit of a key, lock or shared limit.
func hurry(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	rig.Await(t, rig.Patience, "an owner to lift a limit", func() bool { return r.Run("limit", name, "2000/s").Code == 0 })
}

// byBody indexes messages whose bodies differ.
func byBody(messages rig.Messages) map[string]rig.Message {
	index := map[string]rig.Message{}
	for _, m := range messages {
		index[string(m.Body)] = m
	}
	return index
}
