package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

const replayQueue = "qps_replay"

// deadLetterPermissions are those that the manual gives for dead list and dead purge.
var deadLetterPermissions = rig.Permissions{Configure: "^qps_dead(_lock)?$", Write: "^qps_dead$", Read: "^qps_dead$"}

// withDeadLetters runs a test on each type of queue, with no owner.
func withDeadLetters(t *testing.T, n int, test func(t *testing.T, r *rig.Rig)) {
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			r := rig.New(t)
			addDeadLetters(t, r, queueType, n)
			test(t, r)
		})
	}
}

// addDeadLetters gives letter i the body i, the key k(i mod 3), and the reason "Even" or "Odd".
func addDeadLetters(t *testing.T, r *rig.Rig, queueType string, n int) {
	require.NoError(t, mgmt.Declare(r.Connect(r.Endpoints), mgmt.NewNames(""), queueType, mgmt.Survey{}))
	publisher := r.Publisher()
	publisher.Exchange, publisher.RoutingKey = "", rig.DeadQueue
	for i := range n {
		publisher.Text(strconv.Itoa(i), amqp.Table{
			"qps-error":  []string{"Even", "Odd"}[i%2],
			"qps-parked": amqp.Table{"key": fmt.Sprint("k", i%3), "to": "gone", "at": int64(i + 1)},
		})
	}
	publisher.Flush()
}

func numberedWhere(n int, keep func(i int) bool) (bodies []string) {
	for i := range n {
		if keep(i) {
			bodies = append(bodies, strconv.Itoa(i))
		}
	}
	return bodies
}

func everyNumber(int) bool { return true }

// requireQueueHolds empties a queue, and compares without printing every body.
func requireQueueHolds(t *testing.T, r *rig.Rig, queue string, want []string) {
	t.Helper()
	require.Equal(t, len(want), r.Ready(queue), "length of %s", queue)
	for i, body := range r.Inbox(queue).Expect(len(want)).Bodies() {
		require.Equal(t, want[i], body, "message %d of %s", i, queue)
	}
}

func TestDeadListKeepsTheOrder(t *testing.T) {
	const n = 5000
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		first := jsonLines[admin.Message](t, r.MustRun("dead", "list", "--json", "--limit", "2"))
		require.Len(t, first, 2)
		assert.Equal(t, admin.Message{Key: "k1", Destination: "gone", Error: "Odd", At: first[1].At, Body: "1", Size: 1}, first[1])
		assert.True(t, first[1].At.Equal(time.Unix(0, 2)))

		assert.Equal(t, numberedWhere(n, everyNumber), shownBodies(t, r, "dead", "list", "--limit", "0"))
		assert.Equal(t, []string{"0", "1", "2"}, shownBodies(t, r, "dead", "list", "--limit", "3"), "a short list after a long one")
		assert.Equal(t, numberedWhere(n, func(i int) bool { return i%6 == 1 }),
			shownBodies(t, r, "dead", "list", "--limit", "0", "--key", "k1", "--reason", "oDD"))
		r.Exec(exec.Command("sh", "-c", `"$0" dead list --limit 0 | head -1`, rig.Binary(t))).Output()
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, everyNumber))
	})
}

func TestFaultDeadFilteredPassesKeepTheOrderOfTheRest(t *testing.T) {
	n := quickOrFull(10_000, 50_000)
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		replayed := numberedWhere(n, func(i int) bool { return i%3 == 0 })
		began := time.Now()
		r.MustRun("dead", "replay", "--key", "k0")
		t.Logf("replay of a third of %d took %v", n, time.Since(began))
		r.MustRun("dead", "purge", "--reason", "odd", "--yes")
		assert.Contains(t, r.MustRun("dead", "purge", "--limit", "2", "--yes"), "purged 2 of")

		requireQueueHolds(t, r, replayQueue, replayed)
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, func(i int) bool { return i%3 != 0 && i%2 == 0 })[2:])
	})
}

// The last window is removed in part, just before its channel closes.
func TestDeadReplayOfSomeRepeatsNone(t *testing.T) {
	t.Parallel()
	const n, some = 1400, 1000
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		r.MustRun("dead", "replay", "--limit", strconv.Itoa(some))
		requireQueueHolds(t, r, replayQueue, numberedWhere(some, everyNumber))
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, everyNumber)[some:])
	})
}

func TestDeadPurgeNeedsYesAndAWholeFilter(t *testing.T) {
	t.Parallel()
	withDeadLetters(t, 10, func(t *testing.T, r *rig.Rig) {
		assert.Equal(t, 2, r.Run("dead", "purge").Code)
		assert.Equal(t, 2, r.Run("dead", "purge", "--yes", "--key", "").Code)
		assert.Equal(t, 2, r.Run("dead", "purge", "--yes", "k1").Code)
		assert.Equal(t, "purged 10 of 10 dead letters\n", r.MustRun("dead", "purge", "--yes"))
		assert.Equal(t, "replayed 0 of 0 dead letters\n", r.MustRun("dead", "replay"))
	})
}

func TestFaultDeadReplayLosesNothingWhenInterrupted(t *testing.T) {
	const n = 12_000
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		interruptReplay := func(signal os.Signal) rig.Result {
			before := r.Ready(replayQueue)
			replay := r.Launch("dead", "replay")
			rig.Await(t, rig.Patience, "the replay to begin", func() bool { return r.Ready(replayQueue) > before })
			replay.Signal(signal)
			return replay.Wait()
		}
		stopped := interruptReplay(os.Interrupt)
		assert.Equal(t, 1, stopped.Code)
		assert.Contains(t, stopped.Stderr, "the rest are still dead")
		assert.Equal(t, n, r.Ready(replayQueue)+r.Ready(rig.DeadQueue), "Ctrl-C repeats none")

		interruptReplay(os.Kill)
		rig.Await(t, rig.Patience, "the rest to be replayed", func() bool {
			r.MustRun("dead", "replay")
			return r.Ready(rig.DeadQueue) == 0
		})
		replayed := r.Ready(replayQueue)
		bodies := r.Inbox(replayQueue).Await(replayed).Bodies()
		slices.Sort(bodies)
		assert.Equal(t, n, len(slices.Compact(bodies)))
	})
}

func TestDeadReplayThatCannotPublishChangesNothing(t *testing.T) {
	t.Parallel()
	const n = 300
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		r.Sidecar = r.User(deadLetterPermissions)
		assert.Len(t, shownBodies(t, r, "dead", "list", "--limit", "0"), n)
		requireRefusal(t, r.Run("dead", "replay"), "permission refused")

		r.Sidecar = r.Endpoints
		require.NoError(t, r.Channel().QueueUnbind(replayQueue, "replay", "qps_admin", nil))
		requireRefusal(t, r.Run("dead", "replay"), "leads to no queue")
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, everyNumber))
	})
}

func TestDeadReplayHidesAnotherAccountsUserID(t *testing.T) {
	t.Parallel()
	withDeadLetters(t, 0, func(t *testing.T, r *rig.Rig) {
		publisher := r.Publisher()
		publisher.Exchange = ""
		publisher.PublishTo(rig.DeadQueue, amqp.Publishing{UserId: r.Username(), MessageId: "m", Headers: amqp.Table{"qps-parked": amqp.Table{"to": "work"}}})
		publisher.Flush()
		r.Sidecar = r.User(rig.Everything)
		r.MustRun("dead", "replay")
		got := r.Inbox(replayQueue).Expect(1)[0]
		assert.Equal(t, amqp.Table{"to": "work", "user": r.Username()}, got.Headers["qps-parked"])
		assert.Equal(t, "m", got.MessageId)
	})
}

func TestDeadListsTakeTurns(t *testing.T) {
	t.Parallel()
	const n = 500
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		lists := []*rig.Process{r.Launch("dead", "list", "--json", "--limit", "0"), r.Launch("dead", "list", "--json", "--limit", "0")}
		for _, list := range lists {
			assert.Equal(t, n, strings.Count(list.Output(), "\n"))
		}
	})
}

func TestDeadListEndsWhenOthersEmptyTheQueue(t *testing.T) {
	t.Parallel()
	withDeadLetters(t, 10, func(t *testing.T, r *rig.Rig) {
		progress, err := adminClient(t, r.Sidecar).ListDead(t.Context(), admin.DeadPass{}, func(admin.Message) error {
			_, err := r.Channel().QueuePurge(rig.DeadQueue, false)
			return err
		})
		require.NoError(t, err)
		assert.Equal(t, admin.Progress{Total: 10, Read: 1, Done: 1}, progress)
		requireQueueHolds(t, r, rig.DeadQueue, []string{"0"})
	})
}

// The broker counts a quorum queue that has no leader as empty.
func TestFaultDeadQueueWithNoLeaderIsNotCalledEmpty(t *testing.T) {
	const n = 20
	node := rig.NewBroker(t, rig.BrokerOptions{}).Nodes[0]
	r := rig.On(t, node.Endpoints)
	addDeadLetters(t, r, "quorum", n)

	onReplica(t, node, r, rig.DeadQueue, "stop_server")
	for _, command := range []string{"dead list", "dead replay", "dead purge --yes", "dead purge --yes --key k1"} {
		requireRefusal(t, r.Run(strings.Fields(command)...), "the dead queue does not answer")
	}
	onReplica(t, node, r, rig.DeadQueue, "restart_server")
	rig.Await(t, rig.Patience, "a leader", func() bool { return r.Ready(rig.DeadQueue) > 0 })
	requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, everyNumber))
}

// A limit of 0 drops a letter the first time that it is requeued.
func TestContractDeadLettersOutliveADeliveryLimit(t *testing.T) {
	t.Parallel()
	const n = 60
	r := rig.New(t)
	addDeadLetters(t, r, "quorum", n)
	policyOnOurs(r, "queues", map[string]any{"delivery-limit": 0})
	administrator, all := r.Endpoints, numberedWhere(n, everyNumber)

	for _, account := range []rig.Endpoints{administrator, r.User(deadLetterPermissions)} {
		r.Sidecar = account
		assert.Equal(t, all[:2], shownBodies(t, r, "dead", "list", "--limit", "2"))
		assert.Equal(t, all, shownBodies(t, r, "dead", "list", "--limit", "0"))
		assert.Contains(t, r.MustRun("dead", "purge", "--yes", "--key", "other"), "purged 0 of 60")
	}
	requireRefusal(t, r.Run("dead", "replay"), "may not run dead replay")
	r.Sidecar = r.User(rig.Permissions{Configure: "^qps_dead_lock$", Read: "^qps_dead$"})
	requireRefusal(t, r.Run("dead", "list"), "needs configure, write and read on qps_dead")

	r.Sidecar = administrator
	assert.Contains(t, r.MustRun("dead", "replay", "--key", "k0", "--limit", "2"), "replayed 2 of 60")
	require.NoError(t, r.Channel().QueueUnbind(replayQueue, "replay", "qps_admin", nil))
	requireRefusal(t, r.Run("dead", "replay", "--limit", "1"), "leads to no queue")

	r.API("PUT", "operator-policies/{vhost}/limit", map[string]any{"pattern": ".*", "apply-to": "queues", "definition": map[string]int{"delivery-limit": 0}}, nil)
	r.API("DELETE", "policies/{vhost}/all-queues", nil, nil)
	assert.Len(t, shownBodies(t, r, "dead", "list", "--limit", "5"), 5)
	requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, func(i int) bool { return i != 0 && i != 3 }))
}

func policyOnOurs(r *rig.Rig, applyTo string, definition map[string]any) {
	r.API("PUT", "policies/{vhost}/all-"+applyTo, map[string]any{"pattern": "^qps_", "apply-to": applyTo, "definition": definition}, nil)
}

// An account that cannot write shows that nothing is published.
func TestContractShortDeadListOnlyReads(t *testing.T) {
	t.Parallel()
	const n = 1100
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		r.Sidecar = r.User(rig.Permissions{Configure: "^qps_dead_lock$", Read: "^qps_dead$"}, "management")
		for _, limit := range []int{50, 3, 400, 3, 450} {
			assert.Equal(t, numberedWhere(limit, everyNumber), shownBodies(t, r, "dead", "list", "--limit", strconv.Itoa(limit)))
		}
		requireRefusal(t, r.Run("dead", "list", "--key", "other"), "needs configure, write and read on qps_dead")
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, everyNumber))
	})
}

func TestDeadPurgeSparesLettersThatDiedLater(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	addDeadLetters(t, r, "classic", 5)
	addDeadLetters(t, r, "classic", 2)
	progress, err := adminClient(t, r.Sidecar).PurgeDead(t.Context(), admin.DeadPass{DeadFilter: admin.DeadFilter{Until: time.Unix(0, 2)}, Limit: 4})
	require.NoError(t, err)
	assert.Equal(t, 4, progress.Done)
	requireQueueHolds(t, r, rig.DeadQueue, []string{"2", "3", "4"})
}

func TestDeadLetterIsPutBackWhole(t *testing.T) {
	t.Parallel()
	withDeadLetters(t, 0, func(t *testing.T, r *rig.Rig) {
		sent := amqp.Publishing{
			Headers: amqp.Table{"qps-error": "why", "qps-parked": amqp.Table{"v": int8(1), "to": "gone"}, "n": int16(7), "CC": []any{"late"}},
			UserId:  r.Username(), MessageId: "m", Priority: 3, DeliveryMode: amqp.Persistent, Body: []byte{0xff},
		}
		publisher := r.Publisher()
		publisher.Exchange = ""
		publisher.PublishTo(rig.DeadQueue, sent)
		publisher.Flush()
		r.Queue("late", nil)

		r.Sidecar = r.User(deadLetterPermissions)
		assert.Equal(t, r.MustRun("dead", "list", "--json"), r.MustRun("dead", "list", "--json"))
		assert.Zero(t, r.Ready("late"))
		got := admin.Republish(r.Inbox(rig.DeadQueue).Expect(1)[0].Delivery)
		sent.Headers["qps-parked"], sent.UserId = amqp.Table{"v": int8(1), "to": "gone", "user": r.Username()}, ""
		assert.Equal(t, sent, got)
	})
}

func TestFaultDeadPassHoldsFewLettersAndChannels(t *testing.T) {
	n := quickOrFull(6000, 60_000)
	withDeadLetters(t, n, func(t *testing.T, r *rig.Rig) {
		account := r.User(deadLetterPermissions)
		r.API("PUT", "user-limits/"+account.Username()+"/max-channels", map[string]int{"value": 8}, nil)
		r.API("PUT", "vhost-limits/{vhost}/max-queues", map[string]int{"value": 1}, nil)
		client, ch := adminClient(t, account), r.Channel()
		// An interruption in the middle must not leave the queue rotated.
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		progress, err := client.PurgeDead(ctx, admin.DeadPass{DeadFilter: admin.DeadFilter{Key: "k0"}, Report: func(p admin.Progress) {
			rig.Await(t, rig.Patience, "all but a batch to be in the queue", func() bool {
				queue, err := ch.QueueDeclarePassive(rig.DeadQueue, true, false, false, false, nil)
				require.NoError(t, err)
				return queue.Messages >= n-p.Done-1000
			})
			if p.Read >= n/2 {
				interrupt()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, admin.Progress{Total: n, Read: n, Done: n / 6}, progress)
		requireQueueHolds(t, r, rig.DeadQueue, numberedWhere(n, func(i int) bool { return i >= n/2 || i%3 != 0 }))
	})
}

func adminClient(t *testing.T, account rig.Endpoints) *admin.Client {
	cfg, err := config.New(config.Options{Connection: []string{account.AMQP}, Management: []string{account.Management}})
	require.NoError(t, err)
	client, err := admin.Connect(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}
