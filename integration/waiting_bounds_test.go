package integration

import (
	"fmt"
	"regexp"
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

// What an installation may use of a broker, by default.
const (
	mostFixedQueues = 32
	mostKeyQueues   = 32
	mostChannels    = 16
)

var fixedQueue = regexp.MustCompile(`^qps_(ingress|dead|holds|replay|owner|state|wait_\d+|commands.*)$`)

func madeQueues(r *rig.Rig) []string {
	return slices.DeleteFunc(r.QueueNames("qps_"), fixedQueue.MatchString)
}

func requireOnlyFixedQueues(t *testing.T, r *rig.Rig) {
	t.Helper()
	made := madeQueues(r)
	require.Zero(t, len(made), "queues besides the fixed ones: %q", made[:min(len(made), 5)])
}

// mostQueuesUntil watches the queues that are made, until n messages have arrived.
func mostQueuesUntil(t *testing.T, r *rig.Rig, sink *rig.Sink, n int) (most int) {
	t.Helper()
	rig.Await(t, rig.Patience, "the messages", func() bool {
		most = max(most, len(madeQueues(r)))
		return len(sink.Await(n, 500*time.Millisecond)) >= n
	})
	return most
}

// requireOneSession requires that an instance has neither reconnected nor lost its lease.
func requireOneSession(t *testing.T, sidecar *rig.Process) {
	t.Helper()
	require.Equal(t, 1, strings.Count(sidecar.Log(), "standing by"), "times that it stood by")
}

func TestReadmeExampleShowsAKeyQueue(t *testing.T) {
	r := running(t)
	p, began := r.Publisher(), time.Now()
	for n := range 100 {
		p.Publish(amqp.Publishing{Body: fmt.Append(nil, "job ", n), DeliveryMode: amqp.Persistent, Headers: amqp.Table{"qps-key": "acme", "qps-rate": "60/min"}})
	}
	r.AwaitQueues(keyQueues+"acme_", 1)
	assert.Less(t, time.Since(began), busyMachine)
	hurry(t, r, "acme")
	r.Inbox(rig.Destination).Expect(100)
	r.AwaitQueues(keyQueues, 0)
}

func TestKeyQueuesAreCappedAndOptional(t *testing.T) {
	t.Parallel()
	for most, set := range map[int]func(*rig.Rig) *rig.Process{
		0: func(r *rig.Rig) *rig.Process { return r.Start("--max-key-queues", "0") },
		2: func(r *rig.Rig) *rig.Process {
			r.Env = []string{"QPS_MAX_KEY_QUEUES=2"}
			return r.Start()
		},
	} {
		t.Run(strconv.Itoa(most), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			set(r)
			source, sink := r.Source(), r.Sink()
			source.SendEach(4, 80, delayMs(200))
			assert.Equal(t, most, mostQueuesUntil(t, r, sink, source.Sent))
			for _, got := range sink.Expect(source.Sent).ByKey() {
				got.RequireLimit(t, rig.Every(200*time.Millisecond))
				assert.Less(t, got.MedianGap(), 250*time.Millisecond)
			}
			requireOneLineFailure(t, r.Run("start", "--max-key-queues", "-1"), 2, "max-key-queues")
		})
	}
}

func TestManyBacklogsNeedFewChannelsAndQueues(t *testing.T) {
	onBothQueueTypes(t, func(t *testing.T, r *rig.Rig) {
		operator := r.For(t)
		r.Sidecar = r.User(rig.Everything, "management")
		r.API("PUT", "user-limits/"+r.Sidecar.Username()+"/max-channels", map[string]int{"value": mostChannels}, nil)
		requireManyBacklogsFlow(t, operator, r.Start())
	})
}

// requireManyBacklogsFlow has more keys ask for a queue than may have one.
func requireManyBacklogsFlow(t *testing.T, r *rig.Rig, sidecar *rig.Process) {
	t.Helper()
	source, sink := r.Source(), r.Sink()
	source.SendEach(mostKeyQueues+4, 70, delayMs(200))
	assert.LessOrEqual(t, mostQueuesUntil(t, r, sink, source.Sent), mostKeyQueues)
	requireOneSession(t, sidecar)
	sink.Expect(source.Sent)
}

func TestVhostWithNoRoomForKeyQueuesWorks(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar, source, sink := r.Start(), r.Source(), r.Sink()
	const keys, room = 6, 2
	r.API("PUT", "vhost-limits/{vhost}/max-queues", map[string]int{"value": len(r.Queues()) + room}, nil)
	source.SendEach(keys, 100, delayMs(hourMs))
	source.PublishTo("missing", amqp.Publishing{Body: []byte("dead"), Headers: keyed("a", 0)})
	awaitWaiting(t, r, source.Sent-keys)
	// Time for key queues to take what room there is.
	time.Sleep(2 * settling)
	sidecar.Stop()
	r.Start()
	time.Sleep(settling)

	assert.Equal(t, []string{"dead"}, shownBodies(t, r, "dead", "list"))
	for key := range keys {
		hurry(t, r, rig.Key(key))
	}
	sink.Expect(source.Sent)
}

// The limits are like those of the smallest hosted brokers.
func TestFaultSmallBroker(t *testing.T) {
	const largestBody = 512 << 10
	node := rig.NewBroker(t, rig.BrokerOptions{Conf: []string{
		"vm_memory_high_watermark.absolute = 500MiB", fmt.Sprint("channel_max = ", mostChannels), fmt.Sprint("max_message_size = ", largestBody),
	}}).Nodes[0]
	t.Parallel()
	each := func(name string, test func(*testing.T, *rig.Rig, *rig.Process), options ...string) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.On(t, node.Endpoints)
			sidecar := r.Start(options...)
			test(t, r, sidecar)
			requireOneSession(t, sidecar)
			assert.Zero(t, r.Ready(rig.DeadQueue), "dead letters")
		})
	}

	each("many slow keys raise no alarm", func(t *testing.T, r *rig.Rig, sidecar *rig.Process) {
		source, sink := r.Source(), r.Sink()
		source.Persistent = true
		source.SendEach(quickOrFull(300, 5000), quickOrFull(2, 3), delayMs(15_000))
		assert.Zero(t, mostQueuesUntil(t, r, sink, source.Sent), "queues made")
		sink.Expect(source.Sent)
		assert.NotContains(t, node.Log(), "memory resource limit alarm set")
	}, "--queue-type", "quorum")

	each("many backlogs need few channels", requireManyBacklogsFlow)

	each("a combined batch goes in parts that fit", func(t *testing.T, r *rig.Rig, _ *rig.Process) {
		r.Queue("other", nil)
		source, bystander := r.Source(), r.Source()
		source.Size, bystander.RoutingKey = 100<<10, "other"
		sink, other := r.CombinedSink(source.Size), r.SinkOn("other")
		bystander.SendMany(1, 400, delayMs(5))
		source.SendMany(0, 30, keyed(rig.Key(0), 300, batched(10, "1h", true)))
		other.Expect(bystander.Sent)
		requireExactly(t, sink, source.Sent)
	})

	each("the largest body can wait", func(t *testing.T, r *rig.Rig, _ *rig.Process) {
		source, sink := r.Source(), r.Sink()
		for _, source.Size = range []int{rig.StampSize, 200 << 10, largestBody - 1000, largestBody} {
			source.SendMany(0, 1, delayMs(int(shortWait.Milliseconds())))
		}
		sink.Expect(source.Sent)
	})

	each("a long peek is answered", func(t *testing.T, r *rig.Rig, _ *rig.Process) {
		p := r.Publisher()
		r.MustRun("pause", "k")
		var sent []string
		for i := range 200 {
			sent = append(sent, fmt.Sprintf("%-4096d", i))
			p.Text(sent[i], keyed("k", 0))
		}
		awaitWaiting(t, r, len(sent))
		shown := shownBodies(t, r, "peek", "k", "--limit", "200")
		require.NotEmpty(t, shown)
		for i, body := range shown {
			require.Equal(t, strconv.Itoa(i), strings.TrimSpace(body))
		}
	})
}
