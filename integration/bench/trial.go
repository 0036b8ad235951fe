package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// trial is one run of one workload on one subject.
type trial struct {
	*rig.Rig
	options
	t       rig.T
	subject subject
	// process is nil for the shovel.
	process *rig.Process
	// used is what the subject's stopped processes used.
	used rig.Usage
}

func newTrial(t rig.T, s subject, o options) *trial {
	tr := &trial{Rig: rig.New(t), options: o, t: t, subject: s}
	tr.Env = []string{"QPS_QUEUE_TYPE=" + o.queueType(), "QPS_RULES=" + tr.rules()}
	if exchange, ok := o.headers["qps-exchange"].(string); ok {
		require.NoError(t, tr.Channel().QueueBind(rig.Destination, rig.Destination, exchange, false, nil))
	}
	return tr
}

func (t *trial) run(w workload) figures {
	if !w.startsItself {
		t.start()
	}
	f := w.run(t)
	if t.subject != shovel {
		t.kill()
		f[peakMiB] = t.used.PeakMiB
		if f[sent] > 0 {
			f[cpuPerMessage] = float64(t.used.CPU.Microseconds()) / f[sent]
		}
	}
	if !t.keepsOrder() {
		delete(f, reordered)
	}
	return f
}

// kill ends the subject's process, if it has not been, and counts what it used.
func (t *trial) kill() {
	if t.process == nil {
		return
	}
	require.True(t.t, t.process.Running(), "%s has exited", t.subject)
	usage := t.process.Usage()
	t.used.CPU, t.used.PeakMiB = t.used.CPU+usage.CPU, max(t.used.PeakMiB, usage.PeakMiB)
	t.process.Kill()
	t.process = nil
}

const unlimited = 1e6

func limit(perSecond float64) amqp.Table { return amqp.Table{"qps-delay": 1000 / perSecond} }

// sender is a source that adds what the options ask for.
type sender struct {
	*rig.Source
	options options
	headers amqp.Table
}

// sender publishes with the given headers, and over them the options'.
func (t *trial) sender(headers amqp.Table) *sender {
	s := &sender{Source: t.Source(), options: t.options, headers: headers}
	s.Size, s.Persistent, s.Noise = t.size, t.persistent, true
	maps.Copy(s.headers, t.headers)
	if t.priorities > 0 {
		s.headers["qps-max-priority"] = max(1, t.priorities-1)
	}
	return s
}

func (s *sender) send(key int) {
	if s.options.priorities > 0 {
		s.Priority = uint8(s.Sent / s.options.keys % s.options.priorities)
	}
	s.Send(key, s.headers)
}

// spread sends n messages over a number of keys, and waits for their confirmation.
func (s *sender) spread(n, keys int) {
	for i := range n {
		s.send(i % keys)
	}
	s.Flush()
}

func (t *trial) sink() *rig.Sink {
	if t.headers["qps-batch-combine"] != nil {
		return t.CombinedSink(t.size)
	}
	return t.Sink()
}

// warm shows the subject every key once, so that set-up is not timed.
func (t *trial) warm(s *sender, sink *rig.Sink) {
	s.SendEach(t.keys, 1, limit(unlimited))
	sink.Await(t.keys, 5*time.Minute)
}

// audit starts a trial's figures.
func audit(messages int, got rig.Arrivals) figures {
	a := got.Audit(messages)
	return figures{sent: float64(messages), missing: float64(a.Missing), duplicates: float64(a.Duplicates), reordered: float64(a.Reordered)}
}

// auditBacklog is audit where messages still wait: those are not missing.
func (t *trial) auditBacklog(messages int, sink *rig.Sink) figures {
	// Some may still be on their way, and the broker's counts are some seconds old.
	for end := time.Now().Add(2 * time.Minute); ; time.Sleep(time.Second) {
		waiting := t.waiting()
		f := audit(messages, sink.All())
		f[missing] = max(0, f[missing]-float64(waiting))
		if f[missing] == 0 || time.Now().After(end) {
			return f
		}
	}
}

// waiting counts the messages that the subject has yet to deliver.
func (t *trial) waiting() int {
	if t.subject == product {
		// Its queues hold pages, so their lengths say nothing.
		totals := t.status().Totals
		return totals.Waiting + totals.Delayed
	}
	queued := 0
	for _, q := range t.Queues() {
		if !strings.HasPrefix(q.Name, probePrefix) {
			queued += q.Messages
		}
	}
	return queued
}

func (t *trial) status(args ...string) (status admin.Status) {
	require.NoError(t.t, json.Unmarshal([]byte(t.MustRun(append([]string{"status", "--json"}, args...)...)), &status))
	return status
}

// awaitIntake waits until the subject has read what was published, and stored it.
func (t *trial) awaitIntake() {
	queue := "qps_ingress"
	if len(t.QueueNames(queue)) == 0 {
		queue = "qps_unknown_queue" // as the original has it
	}
	rig.Await(t.t, 30*time.Minute, queue+" to be read", func() bool {
		time.Sleep(time.Second)
		return t.Ready(queue) == 0
	})
	time.Sleep(3 * time.Second)
}

// keyQueues lists the queues that the subject has made for keys.
func (t *trial) keyQueues() []string {
	return slices.DeleteFunc(t.QueueNames("qps_key_"), func(name string) bool { return strings.Contains(name, "probe") })
}

// watchQueues counts the key queues that come and go until the returned function is called.
func (t *trial) watchQueues() (count func() float64) {
	seen := map[string]bool{}
	look := func() time.Duration {
		start := time.Now()
		for _, name := range t.keyQueues() {
			seen[name] = true
		}
		// A long listing is work for the broker, which is being measured.
		return max(2*time.Second, 20*time.Since(start))
	}
	stop := repeat(look)
	t.t.Cleanup(stop)
	return func() float64 {
		stop()
		look()
		return float64(len(seen))
	}
}

// repeat calls step, which says how long to rest, until the returned function is called.
func repeat(step func() time.Duration) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(step()):
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
}

// bystanders sends 200 messages a second on 100 keys of its own, each well under its limit, to a queue of its own.
// The returned function stops it, and adds its latency and any faults to the figures.
func (t *trial) bystanders() (finish func(figures)) {
	const keys, queue = 100, probePrefix + "bystanders"
	t.Queue(queue, nil)
	source, sink := t.Source(), t.SinkOn(queue)
	source.RoutingKey, source.Persistent = queue, t.persistent
	send := func() {
		key := source.Sent % keys
		source.Send(key, amqp.Table{"qps-key": probePrefix + strconv.Itoa(key), "qps-delay": 1})
	}
	for range keys {
		send()
	}
	sink.Await(keys, 5*time.Minute)
	stop := repeat(func() time.Duration {
		send()
		return 5 * time.Millisecond
	})
	t.t.Cleanup(stop)
	return func(f figures) {
		stop()
		got := sink.Settle(source.Sent, 2*time.Minute)
		f.add(audit(source.Sent, got))
		f.addLatency(got[min(keys, len(got)):], 0)
	}
}

func seconds(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}
