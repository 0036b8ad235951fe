package integration

import (
	"maps"
	"os"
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
	keyQueues = "qps_key_"

	hourMs = 3_600_000
	// shortWait keeps a line in memory, for long enough that a test can fill it.
	shortWait = 3 * time.Second
	// longWait sends a line to its queue.
	longWait = 14 * time.Second
	// spillingBacklog is enough messages to go to a queue at once, at a delay of 10 ms or more.
	spillingBacklog = 1500
)

// running is a parallel test's rig, with a sidecar that is releasing.
func running(t *testing.T, options ...string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t)
	r.Start(options...)
	return r
}

// inMemoryAndQueued runs a test twice: with a wait that is spent in memory, and with one in a key's queue.
func inMemoryAndQueued(t *testing.T, test func(t *testing.T, wait time.Duration)) {
	t.Helper()
	t.Parallel()
	t.Run("in memory", func(t *testing.T) { test(t, shortWait) })
	t.Run("queued", func(t *testing.T) { test(t, longWait) })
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

// onQuorumQueues reports whether the suite runs on quorum queues, which do not keep the order of what was in memory at a stop.
func onQuorumQueues() bool { return os.Getenv("QPS_QUEUE_TYPE") == "quorum" }

// killWhenSettled is for a crash that should repeat nothing: it waits until no queue is young,
// and then for acknowledgements, which cannot be seen.
func killWhenSettled(t *testing.T, r *rig.Rig, sidecar *rig.Process) {
	t.Helper()
	awaitNoMarks(t, r)
	time.Sleep(time.Second)
	sidecar.Kill()
}

// byBody indexes messages whose bodies differ.
func byBody(messages rig.Messages) map[string]rig.Message {
	index := map[string]rig.Message{}
	for _, m := range messages {
		index[string(m.Body)] = m
	}
	return index
}
