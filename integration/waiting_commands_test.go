package integration

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

var purgeAnswer = regexp.MustCompile(`purged ([\d,]+) message`)

// countPurged reads what purge printed.
func countPurged(t *testing.T, output string) int {
	t.Helper()
	match := purgeAnswer.FindStringSubmatch(output)
	require.NotNil(t, match, output)
	n, err := strconv.Atoi(strings.ReplaceAll(match[1], ",", ""))
	require.NoError(t, err)
	return n
}

func TestDelayedMessagesAreCountedShownAndPurged(t *testing.T) {
	r := running(t)
	inbox := r.Inbox(rig.Destination)
	publishNumbered(t, r, "k", 5, "--delay", "0", "--after", "12s")
	publishNumbered(t, r, "k", 2, "--delay", "0", "--after", "1h")
	r.MustRun("publish", "--to", rig.Destination, "--key", "other", "--after", "12s", "kept")
	awaitReceived(t, r, 8)
	time.Sleep(settling)

	type row struct{ Waiting, Delayed int }
	assert.Equal(t, []row{{Delayed: 7}}, jsonLines[struct{ Keys []row }](t, r.MustRun("status", "--json", "k"))[0].Keys)
	assert.Equal(t, []string{"0", "1", "2", "3", "4", "0", "1"}, shownBodies(t, r, "peek", "k"))
	assert.Equal(t, 7, countPurged(t, r.MustRun("purge", "k", "--yes")))
	assert.Equal(t, 1, ownerView(t, r).Totals.Delayed)
	assert.Equal(t, []string{"kept"}, inbox.Expect(1).Bodies())
}

func TestAnyKeyOfACrowdHasTrueFiguresAfterARestart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar, source, sink := r.Start(), r.Source(), r.Sink()
	const keys, each, chosen = 400, 4, 377
	r.MustRun("pause", "account")
	source.SendEach(keys, each, amqp.Table{"qps-limit-account": "2000/s"})
	awaitWaiting(t, r, source.Sent)
	time.Sleep(settling)
	sidecar.Stop()
	sidecar = r.Start()

	assert.Equal(t, each, keyView(t, r, rig.Key(chosen)).Waiting)
	view := ownerView(t, r, "--filter", rig.Key(chosen))
	assert.Equal(t, []int{1, keys, source.Sent}, []int{view.Matched, view.Totals.WaitingKeys, view.Totals.Waiting})
	assert.Len(t, shownBodies(t, r, "peek", rig.Key(chosen)), each)
	assert.Equal(t, each, countPurged(t, r.MustRun("purge", rig.Key(chosen), "--yes")))

	// A purge that was answered outlives its owner.
	sidecar.Kill()
	r.Start()
	assert.Zero(t, keyView(t, r, rig.Key(chosen)).Waiting)
	r.MustRun("resume", "account")
	assert.Empty(t, sink.Expect(source.Sent-each).OfKey(chosen))
}

func TestPurgeOfALockOrSharedLimitDiscardsNothing(t *testing.T) {
	t.Parallel()
	for kind, headers := range map[string]amqp.Table{
		"lock":         {"qps-delay-lock-key": "account", "qps-rate": "2000/s"},
		"shared limit": {"qps-limit-account": "2000/s"},
	} {
		t.Run(kind, func(t *testing.T) {
			r := running(t)
			source, sink := r.Source(), r.Sink()
			whilePaused(t, r, "account", 600, func() {
				source.SendEach(300, 2, headers)
				awaitWaiting(t, r, source.Sent)
				assert.Contains(t, allSaid(r.Run("purge", "account", "--yes")), kind)
			})
			sink.Expect(source.Sent)
		})
	}
}

func TestPurgeEndsPromptlyWhileTheOwnerStops(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar, source := r.Start(), r.Source()
	for key, headStart := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond} {
		r.MustRun("pause", rig.Key(key))
		source.SendMany(key, deepBacklog, delayMs(hourMs))
		rig.Await(t, rig.Patience, "a backlog", func() bool { return keyView(t, r, rig.Key(key)).Waiting == deepBacklog })

		purge := r.Launch("purge", rig.Key(key), "--yes")
		time.Sleep(headStart)
		sidecar.Stop()
		require.True(t, purge.Exited(5*time.Second), "purge is still waiting")
		result := purge.Wait()
		sidecar = r.Start()
		left := keyView(t, r, rig.Key(key)).Waiting
		if result.Code == 0 {
			assert.Equal(t, []int{deepBacklog, 0}, []int{countPurged(t, result.Stdout), left})
		} else {
			requireRefusal(t, result, "owner")
			assert.Equal(t, deepBacklog, left, "messages left, after: %s", result.Stderr)
		}
	}
}

func TestPurgeAmidArrivalsEndsPromptlyAndCountsExactly(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	purged := 0
	for range 6 {
		source.SendMany(0, 200, delayMs(100))
		time.Sleep(700 * time.Millisecond)
		purge, began := r.Launch("purge", rig.Key(0), "--yes"), time.Now()
		for ; purge.Running(); time.Sleep(5 * time.Millisecond) {
			require.Less(t, time.Since(began), busyMachine, "purge is still waiting")
			source.Send(0, delayMs(100))
		}
		purged += countPurged(t, purge.Output())
	}
	assert.Positive(t, purged)
	source.SendMany(0, 1, delayMs(100))
	hurry(t, r, rig.Key(0))
	got := sink.Expect(source.Sent - purged)
	assert.Equal(t, source.Sent-1, got[len(got)-1].Seq, "the message after the last purge")
}

func TestSharedLimitIsOneThingInAnyLetterCase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stop func(*testing.T, *rig.Rig)
		free []string
	}{
		"pause": {func(_ *testing.T, r *rig.Rig) { r.MustRun("pause", "OpenAI") }, []string{"resume", "openai"}},
		"hold": {func(t *testing.T, r *rig.Rig) {
			backOff(r, "OpenAI", "1h")
			awaitHeld(t, r, "OpenAI")
		}, []string{"resume", "openai"}},
		"override":         {func(_ *testing.T, r *rig.Rig) { r.MustRun("limit", "openai", hourly) }, []string{"limit", "OPENAI", "100/s"}},
		"cleared override": {func(_ *testing.T, r *rig.Rig) { r.MustRun("limit", "OpenAI", hourly) }, []string{"limit", "openai", "--clear"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := running(t)
			source, sink := r.Source(), r.Sink()
			c.stop(t, r)
			source.SendEach(2, 5, amqp.Table{"qps-limit-OpenAI": "100/s"})
			awaitReceived(t, r, source.Sent)
			require.LessOrEqual(t, len(sink.Await(2, time.Second)), 1)

			assert.NotContains(t, allSaid(r.Run(c.free...)), "othing changed")
			requireExactly(t, sink, 5, 5)
			for _, spelling := range []string{"OpenAI", "openai"} {
				view := keyView(t, r, spelling)
				assert.False(t, view.Paused, spelling)
				assert.Zero(t, view.HeldUntil, spelling)
			}
		})
	}
}

func TestCommandThatChangesNothingSaysSo(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	r.MustRun("pause", "vendor")
	source.SendMany(0, 3, amqp.Table{"qps-limit-vendor": "100/s"})
	awaitWaiting(t, r, source.Sent)
	for _, command := range []string{"resume nobody", "pause vendor", "limit vendor --clear", fmt.Sprint("resume ", rig.Key(0))} {
		assert.Contains(t, allSaid(r.Run(strings.Fields(command)...)), "othing changed", command)
	}
	assert.Contains(t, allSaid(r.Run("resume", rig.Key(0))), "vendor", "what still stops the key")
	assert.Zero(t, sink.Count())
}
