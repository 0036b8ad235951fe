package integration

import (
	"context"
	"fmt"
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
)

// publishNumbered sends the bodies 0 to n-1 to the rig's destination.
func publishNumbered(t *testing.T, r *rig.Rig, key string, n int, options ...string) {
	t.Helper()
	result := r.RunWithInput(strings.Join(numberedWhere(n, everyNumber), "\n"), append([]string{"publish", "--to", rig.Destination, "--key", key}, options...)...)
	require.Zero(t, result.Code, result.Stderr)
}

func TestAdminWithNoOwner(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	requireRefusal(t, r.Run("status"), "no owner has run")
	requireRefusal(t, r.Run("dead", "list"), "no owner has run")
	requireRefusal(t, r.Run("publish", "--to", "work", "--key", "k", "body"), "no owner has run")

	r.Start().Stop()
	r.AwaitQueues("qps_commands_", 0)
	for _, command := range []string{"status", "pause k", "resume k", "limit k 1/s", "peek k", "purge k --yes"} {
		requireRefusal(t, r.Run(strings.Fields(command)...), "no owner is running")
	}
}

func TestAdminUsageErrors(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for command, want := range map[string]string{
		"pause":                              "wrong number of arguments",
		"pause k --for 30":                   "with its unit",
		"pause k --for 0s":                   "above zero",
		"pause " + strings.Repeat("k", 1025): "at most 1024 bytes",
		"limit k":                            "either a rate",
		"limit k 1/s --clear":                "either a rate",
		"limit k 100":                        "no period",
		"limit k 1/s --burst 0":              "--burst",
		"limit k --clear --burst 2":          "needs a rate",
		"peek":                               "needs a key",
		"purge k":                            "--yes",
		"status --limit -1":                  "not negative",
		"publish --key k body":               "--to",
		"publish --to work body":             "--key (qps-key) is missing",
		"publish --to work --key k --rate 5 body": "--rate (qps-rate)",
		"publish --to work --key k --limit a b":   "NAME=VALUE",
	} {
		result := r.Run(strings.Fields(command)...)
		assert.Equal(t, 2, result.Code, command)
		assert.Contains(t, result.Stderr, want, command)
	}
}

func TestAdminPermissionsDecideWhoSteers(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start()
	r.Sidecar = r.User(rig.Permissions{Write: "^qps_(exchange|control)$"})
	requireRefusal(t, r.Run("status"), "permission refused")
	requireRefusal(t, r.Run("dead", "purge", "--yes"), "permission refused")

	r.Sidecar = viewerAccount(r)
	r.MustRun("status")
	requireRefusal(t, r.Run("pause", "k"), "may not run pause")
	requireRefusal(t, r.Run("publish", "--to", "work", "--key", "k", "body"), "permission refused")
	assert.Empty(t, ownerView(t, r).Keys)
}

// viewerAccount may run status and peek, and no other command.
func viewerAccount(r *rig.Rig) rig.Endpoints {
	viewer := r.User(rig.Permissions{Write: "^qps_admin$"})
	r.API("PUT", "topic-permissions/{vhost}/"+viewer.Username(), map[string]string{"exchange": "qps_admin", "write": "^(status|peek)$", "read": ""}, nil)
	return viewer
}

func TestAdminStatusSaysWhoWaitsAndWhy(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init", "--namespace", "mail")
	owner := r.Start()
	r.Queue("busy", nil)
	publishNumbered(t, r, "own", 11, "--rate", "1/h")
	publishNumbered(t, r, "shared", 6, "--limit", "vendor=1/h")
	publishNumbered(t, r, "batch", 3, "--batch-size", "10", "--batch-timeout", "1h")
	publishNumbered(t, r, "ready", 3, "--delay", "0", "--max-ready", "1", "--to", "busy")
	publishNumbered(t, r, "later", 4, "--after", "1h")
	publishNumbered(t, r, "lost", 1, "--to", "nowhere")

	var view admin.Status
	rig.Await(t, rig.Patience, "the totals", func() bool {
		view = ownerView(t, r)
		return view.Totals.Waiting == 20 && view.Totals.Delayed == 4 && view.Totals.Dead == 1
	})
	var rows []string
	for _, key := range view.Keys {
		if key.Waiting > 0 {
			rows = append(rows, fmt.Sprint(key.Key, " ", key.Waiting, " ", key.WaitsOn, " ", key.WaitsOnName))
		}
	}
	require.Equal(t, []string{"own 10 own limit ", "shared 5 shared limit vendor", "batch 3 batch ", "ready 2 destination busy"}, rows)
	assert.Equal(t, "header", view.Keys[0].LimitSource)
	assert.InEpsilon(t, 1.0/3600, view.Keys[0].LimitPerSecond, 1e-6)
	assert.InDelta(t, 10*3600, view.Keys[0].DrainSeconds, 3600)
	assert.InDelta(t, 5*3600, view.Keys[1].DrainSeconds, 3600)
	assert.Positive(t, view.Keys[0].OldestWaitSeconds)
	assert.Equal(t, owner.PID(), view.Owner.PID)
	assert.Equal(t, []string{"mail"}, view.Namespaces)

	cut := ownerView(t, r, "--filter", "re", "--limit", "1")
	assert.Equal(t, 2, cut.Matched)
	require.Len(t, cut.Keys, 1)
	assert.EqualValues(t, "shared", cut.Keys[0].Key)
	assert.Regexp(t, `own +10 +0 +1/h +header`, r.MustRun("status"))
	assert.Zero(t, keyView(t, r, "never seen").Waiting)
}

func TestAdminWatchOutlivesTheOwner(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	watch := r.Launch("status", "--watch", "--json")
	watch.AwaitLog("no owner is running")
	r.Start()
	rig.Await(t, rig.Patience, "two views", func() bool { return strings.Count(watch.Stdout(), `"keys":[]`) >= 2 })
	watch.Stop()
}

func TestAdminPausesAndOverridesOutliveTheOwner(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner, inbox := r.Start(), r.Inbox(rig.Destination)
	r.MustRun("pause", "paused")
	r.MustRun("limit", "slowed", "1/h", "--burst", "2")
	publishNumbered(t, r, "paused", 5, "--delay", "0")
	awaitWaiting(t, r, 5)
	owner.Kill()

	r.Start()
	awaitWaiting(t, r, 5)
	assert.True(t, keyView(t, r, "paused").Paused)
	inbox.Expect(0)
	r.MustRun("resume", "paused")
	assert.Equal(t, numberedWhere(5, everyNumber), inbox.Expect(5).Bodies())

	publishNumbered(t, r, "slowed", 5, "--delay", "0")
	inbox.Expect(7)
	assert.Equal(t, "override", keyView(t, r, "slowed").LimitSource)
	r.MustRun("limit", "slowed", "--clear")
	inbox.Expect(10)
	assert.Empty(t, ownerView(t, r).Keys)
}

func TestAdminOverrideSpeedsUpWaitingMessages(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 40, amqp.Table{"qps-rate": "1/h"})
	awaitWaiting(t, r, 39)
	r.MustRun("limit", rig.Key(0), "20", "per", "second")
	sink.Expect(40).RequireLimit(t, rig.Limit{Rate: 20, Burst: 1})
}

func TestAdminPauseEndsByItself(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start()
	inbox, began := r.Inbox(rig.Destination), time.Now()
	r.MustRun("pause", "k", "--for", "3s")
	publishNumbered(t, r, "k", 1)
	assert.GreaterOrEqual(t, inbox.Expect(1)[0].At.Sub(began), 3*time.Second)
}

func TestAdminResumeEndsAHold(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start()
	worker, inbox := r.Publisher(), r.Inbox(rig.Destination)
	worker.Exchange, worker.RoutingKey = "qps_control", "hold"
	worker.Text("", amqp.Table{"qps-key": "k", "qps-hold": "1h"})
	worker.Flush()
	rig.Await(t, rig.Patience, "the hold", func() bool { return !keyView(t, r, "k").HeldUntil.IsZero() })
	publishNumbered(t, r, "k", 1)
	awaitWaiting(t, r, 1)
	assert.Equal(t, "hold", keyView(t, r, "k").WaitsOn)
	r.MustRun("resume", "k")
	inbox.Expect(1)
}

// The small backlog waits among those of other keys, and the large one has a queue of its own.
func eachBacklog(t *testing.T, test func(t *testing.T, r *rig.Rig, n int)) {
	for _, n := range []int{5, 1500} {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Start()
			r.MustRun("pause", "k")
			r.MustRun("limit", "k", hourly)
			publishNumbered(t, r, "k", n, "--delay", "0")
			awaitWaiting(t, r, n)
			if n > 1000 {
				r.AwaitQueues(keyQueues, 1)
			}
			time.Sleep(settling)
			r.MustRun("limit", "k", "--clear")
			test(t, r, n)
		})
	}
}

func TestAdminPeekKeepsTheOrder(t *testing.T) {
	t.Parallel()
	eachBacklog(t, func(t *testing.T, r *rig.Rig, n int) {
		for _, limit := range []int{3, 50, 2} {
			assert.Equal(t, numberedWhere(min(n, limit), everyNumber), shownBodies(t, r, "peek", "k", "--limit", strconv.Itoa(limit)))
		}
		assert.Contains(t, r.MustRun("peek", "k"), "key k  to work")
		assert.Empty(t, r.MustRun("peek", "other"))
		r.MustRun("resume", "k")
		assert.Equal(t, numberedWhere(n, everyNumber), r.Inbox(rig.Destination).Expect(n).Bodies())
	})
}

func TestAdminPurgeDiscardsOneKey(t *testing.T) {
	t.Parallel()
	eachBacklog(t, func(t *testing.T, r *rig.Rig, n int) {
		r.MustRun("pause", "other")
		publishNumbered(t, r, "other", 1)
		awaitWaiting(t, r, n+1)
		assert.Equal(t, fmt.Sprintf("k: purged %d messages\n", n), strings.ReplaceAll(r.MustRun("purge", "k", "--yes"), ",", ""))
		assert.EqualValues(t, n, ownerView(t, r).Totals.Purged)
		r.MustRun("publish", "--to", rig.Destination, "--key", "k", "after")
		r.MustRun("resume", "k")
		r.MustRun("resume", "other")
		assert.ElementsMatch(t, []string{"after", "0"}, r.Inbox(rig.Destination).Expect(2).Bodies())
		r.AwaitQueues("qps_key_", 0)
	})
}

func TestAdminKeepSent(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner := r.Start()
	requireRefusal(t, r.Run("peek", "--sent"), "--keep-sent")
	owner.Stop()

	r.Start("--keep-sent", "3")
	inbox := r.Inbox(rig.Destination)
	publishNumbered(t, r, "a", 5, "--delay", "0")
	inbox.Expect(5)
	r.MustRun("publish", "--to", rig.Destination, "--key", "b", "last")
	inbox.Expect(6)
	awaitReleased(t, r, 6)
	assert.ElementsMatch(t, []string{"3", "4", "last"}, shownBodies(t, r, "peek", "--sent"))
	assert.ElementsMatch(t, []string{"3", "4"}, shownBodies(t, r, "peek", "a", "--sent"))
}

func TestAdminHostileKeysStayText(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner := r.Start()
	for _, key := range []string{"\x1b[2J\r\n\u009b\u202e", "caf\xe9", "caf\uFFFDe9", "--help", " k "} {
		r.MustRun("pause", "--", key)
		publishNumbered(t, r, key, 1, "--header", "note="+key)
		awaitWaiting(t, r, 1)
		assert.EqualValues(t, key, ownerView(t, r).Keys[0].Key)
		shown := r.MustRun("status") + r.MustRun("status", "--json") + r.MustRun("peek", "--", key) + r.MustRun("purge", "--yes", "--", key)
		assert.Contains(t, shown, "purged 1 message")
		assert.False(t, strings.ContainsAny(shown+owner.Log(), "\x1b\r\u009b\u202e"), shown)
		r.MustRun("resume", "--", key)
	}
}

func TestAdminPublishSendsWhatWasAsked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	assert.Equal(t, "published 1 message\n", r.MustRun("publish", "two\nlines", "--to", "mail", "--key", "k", "--rate", "5/s", "--priority", "3",
		"--limit", "api=9/s burst=2", "--header", "trace=a=b,c", "--content-type", "text/plain"))
	got := r.Inbox("qps_ingress").Expect(1)[0]
	assert.Equal(t, "mail", got.RoutingKey)
	assert.Equal(t, amqp.Publishing{
		Headers:  amqp.Table{"qps-key": "k", "qps-rate": "5/s", "qps-limit-api": "9/s burst=2", "trace": "a=b,c"},
		Priority: 3, ContentType: "text/plain", DeliveryMode: amqp.Persistent, Body: []byte("two\nlines"),
	}, admin.Republish(got.Delivery))
	requireRefusal(t, r.RunWithInput("a\nb\n12345\n", "publish", "--to", "q", "--key", "k", "--max-message-size", "4"), "confirmed 2 messages")
}

func TestAdminReplayDeliversAndDoesNotLoop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start()
	awaitDead := func() {
		rig.Await(t, rig.Patience, "dead letters", func() bool { return r.Ready(rig.DeadQueue) == 20 })
	}
	publishNumbered(t, r, "k", 20, "--delay", "0", "--to", "late")
	awaitDead()
	letter := jsonLines[admin.Message](t, r.MustRun("dead", "list", "--json", "--key", "k"))[0]
	assert.EqualValues(t, "late", letter.Destination)
	assert.Contains(t, letter.Error, "late")
	assert.WithinDuration(t, time.Now(), letter.At, rig.Patience)

	assert.Equal(t, "replayed 20 of 20 dead letters\n", r.MustRun("dead", "replay"))
	awaitDead()
	rig.Await(t, rig.Patience, "each to have died twice", func() bool { return ownerView(t, r).Totals.DeadLettered == 40 })

	r.Queue("late", nil)
	r.MustRun("dead", "replay")
	delivered := r.Inbox("late").Expect(20)
	assert.Equal(t, numberedWhere(20, everyNumber), delivered.Bodies())
	assert.Equal(t, amqp.Table{"qps-key": "k", "qps-delay": "0"}, delivered[0].Headers)
}

func TestFaultAdminStatusWithManyKeysBehindOneLock(t *testing.T) {
	keys := quickOrFull(20_000, 100_000)
	r := rig.New(t)
	r.Start()
	source := r.Source()
	source.SendEach(keys, 1, amqp.Table{"qps-delay-lock-key": "account", "qps-rate": "1/h"})
	awaitWaiting(t, r, keys-1)

	cfg, err := config.New(config.Options{Connection: []string{r.Sidecar.AMQP}})
	require.NoError(t, err)
	client, err := admin.Connect(context.Background(), cfg)
	require.NoError(t, err)
	defer client.Close()
	began := time.Now()
	view, err := client.Status(t.Context(), admin.Request{Limit: 10})
	require.NoError(t, err)
	t.Logf("status of %d waiting keys took %v", keys, time.Since(began))
	require.Greater(t, len(view.Keys), 1)
	assert.LessOrEqual(t, len(view.Keys), 10)
	assert.Equal(t, keys-1, view.Totals.WaitingKeys)
	last := view.Keys[len(view.Keys)-1]
	assert.Equal(t, []any{1, "lock"}, []any{last.Waiting, last.WaitsOn})

	r.Queue("free", nil)
	publishNumbered(t, r, "free", 1, "--to", "free")
	r.Inbox("free").Expect(1)
}

func TestFaultAdminDuringAMemoryAlarm(t *testing.T) {
	broker := rig.NewBroker(t, rig.BrokerOptions{})
	r := broker.Rig()
	r.Start()
	publishNumbered(t, r, "k", 3, "--delay", "0", "--to", "nowhere")
	rig.Await(t, rig.Patience, "dead letters", func() bool { return r.Ready(rig.DeadQueue) == 3 })

	broker.Nodes[0].Ctl("set_vm_memory_high_watermark", "absolute", "1")
	rig.Await(t, rig.Patience, "the alarm", func() bool { return strings.Contains(r.Run("status").Stderr, "alarm") })
	requireRefusal(t, r.Run("publish", "--to", "work", "--key", "other", "body"), "alarm")
	requireRefusal(t, r.Run("dead", "replay"), "alarm")
	assert.Equal(t, numberedWhere(3, everyNumber), shownBodies(t, r, "dead", "list"))
	assert.Equal(t, "purged 3 of 3 dead letters\n", r.MustRun("dead", "purge", "--yes"))

	broker.Nodes[0].Ctl("set_vm_memory_high_watermark", "0.6")
	rig.Await(t, rig.Patience, "an answer", func() bool { return r.Run("status").Code == 0 })
}
