package layers

import (
	"fmt"
	"math"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

func TestDeclareIsSafeFromManyInstancesAndHeals(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{config.Classic, config.Quorum} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			cfg := leastPrivileged(t, r, config.Options{})
			var instances errgroup.Group
			for range 4 {
				conn := dial(t, cfg)
				instances.Go(func() error { return mgmt.Declare(conn.Connection, names, queueType, mgmt.Survey{}) })
			}
			require.NoError(t, instances.Wait())

			r.API("DELETE", "exchanges/{vhost}/"+names.UnknownExchange, nil, nil)
			r.API("DELETE", "queues/{vhost}/"+names.Holds, nil, nil)
			require.NoError(t, mgmt.Declare(dial(t, cfg).Connection, names, queueType, mgmt.Survey{}))
			for queue, route := range map[string][2]string{
				names.Ingress: {names.Exchange, "any.thing"},
				names.Holds:   {names.Control, mgmt.HoldKey},
				names.Replay:  {names.Admin, mgmt.ReplayKey},
			} {
				publisher := r.Publisher()
				publisher.Exchange, publisher.RoutingKey = route[0], route[1]
				publisher.Text("", nil)
				publisher.Flush()
				require.Equal(t, 1, r.Ready(queue), queue)
			}
			resolved, err := resolveQueueType(t, cfg)
			require.NoError(t, err)
			require.Equal(t, queueType, resolved)
		})
	}
}

func TestDeclareRefusals(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	readOnly := dial(t, configFor(t, config.Options{}, r.User(rig.Permissions{Read: ".*"})))
	requirePermanent(t, mgmt.Declare(readOnly.Connection, names, config.Classic, mgmt.Survey{}), "set_permissions")

	require.NoError(t, r.Channel().ExchangeDeclare(names.Exchange, amqp.ExchangeDirect, true, false, false, false, nil))
	conn := dial(t, leastPrivileged(t, r, config.Options{}))
	requirePermanent(t, mgmt.Declare(conn.Connection, names, config.Classic, mgmt.Survey{}), "exchange qps_exchange, which exists with other settings")
	requirePermanent(t, mgmt.Declare(conn.Connection, names, config.Quorum, mgmt.Survey{}), "queue qps_ingress, which exists with other settings")
	conn.Abort()
	requirePassing(t, mgmt.Declare(conn.Connection, names, config.Classic, mgmt.Survey{}), "cannot open a channel")
}

func resolveQueueType(t *testing.T, cfg config.Config) (string, error) {
	client := mgmt.NewClient(cfg)
	return client.ResolveQueueType(t.Context(), list(t, client))
}

func TestResolveQueueType(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	resolve := func(asked string) (string, error) {
		return resolveQueueType(t, leastPrivileged(t, r, config.Options{QueueType: asked}))
	}
	for asked, want := range map[string]string{config.Auto: config.Classic, config.Quorum: config.Quorum} {
		got, err := resolve(asked)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	r.Queue(names.State, nil)
	_, err := resolve(config.Quorum)
	requirePermanent(t, err, "use --queue-type auto")
}

// originalKeys are the values with which the original may have bound each of its queues.
var originalKeys = map[string][]any{
	"qps_key_42":        {int8(42), "42"},
	"qps_key_1.5":       {1.5},
	"qps_key_true":      {true},
	"qps_key_a/b %2F é": {"a/b %2F é"},
	"qps_key_\uFFFD":    {[]byte{0xff}},
}

// layOutOriginal declares what the original leaves, but durable, as 4.3 demands.
func layOutOriginal(t *testing.T, r *rig.Rig) {
	channel, limit := r.Channel(), amqp.Table{"x-max-length": int32(10_000_000)}
	require.NoError(t, channel.ExchangeDeclare(names.UnknownExchange, amqp.ExchangeTopic, true, false, false, false, nil))
	r.Queue(names.LegacyUnknown, limit)
	require.NoError(t, channel.QueueBind(names.LegacyUnknown, "#", names.UnknownExchange, false, nil))
	require.NoError(t, channel.ExchangeDeclare(names.Exchange, amqp.ExchangeHeaders, true, false, false, false, amqp.Table{"alternate-exchange": names.UnknownExchange}))
	for queue, values := range originalKeys {
		r.Queue(queue, limit)
		for _, value := range values {
			require.NoError(t, channel.QueueBind(queue, "", names.Exchange, false, amqp.Table{"qps-key": value}))
		}
	}
}

func survey(t *testing.T, client *mgmt.Client, queueType string) mgmt.Survey {
	t.Helper()
	found, err := client.Survey(t.Context(), list(t, client), queueType)
	require.NoError(t, err)
	return found
}

var onlyIngress = []string{"qps_exchange > qps_ingress", "qps_unknown_exchange > qps_ingress"}

func routes(r *rig.Rig) (found []string) {
	for _, exchange := range []string{names.Exchange, names.UnknownExchange} {
		var bindings []struct{ Destination string }
		r.API("GET", "exchanges/{vhost}/"+exchange+"/bindings/source?columns=destination", nil, &bindings)
		for _, binding := range bindings {
			found = append(found, exchange+" > "+binding.Destination)
		}
	}
	return found
}

func TestTakeOverUnderLoadRoutesEachMessageOnce(t *testing.T) {
	r := rig.New(t)
	layOutOriginal(t, r)
	cfg := leastPrivileged(t, r, config.Options{})
	client, conn := mgmt.NewClient(cfg), dial(t, cfg)
	listing := list(t, client)
	require.True(t, listing.LegacyUnknown)
	require.Len(t, listing.Legacy, len(originalKeys))
	other := list(t, mgmt.NewClient(leastPrivileged(t, r, config.Options{Namespace: "other"})))
	require.False(t, other.LegacyUnknown)
	require.Empty(t, other.Legacy)

	found, done := survey(t, client, config.Classic), make(chan error, 1)
	go func() {
		err := mgmt.Declare(conn.Connection, names, config.Classic, found)
		for attempt := 0; attempt < 2 && err == nil; attempt++ {
			err = client.TakeOver(t.Context(), conn.Connection, listing)
		}
		done <- err
	}()
	publisher, sent := r.Publisher(), 0
	for finished := false; !finished; sent += 20 {
		finished = len(done) > 0
		for range 10 {
			publisher.Text("", amqp.Table{"qps-key": "42"})
			publisher.Text("", amqp.Table{"qps-key": "new"})
		}
		publisher.Flush()
	}
	require.NoError(t, <-done)
	require.Equal(t, sent, r.Ready("qps_key_42")+r.Ready(names.LegacyUnknown)+r.Ready(names.Ingress))
	require.Equal(t, onlyIngress, routes(r))
}

func TestTakeOverResumesAfterAnyStep(t *testing.T) {
	t.Parallel()
	steps := []func(*amqp.Channel) error{
		func(c *amqp.Channel) error { return c.QueueBind(names.Ingress, "#", names.Exchange, false, nil) },
		func(c *amqp.Channel) error { return c.QueueBind(names.Ingress, "#", names.UnknownExchange, false, nil) },
		func(c *amqp.Channel) error {
			return c.QueueUnbind(names.LegacyUnknown, "#", names.UnknownExchange, nil)
		},
	}
	for taken := range len(steps) + 1 {
		t.Run(fmt.Sprint(taken), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			layOutOriginal(t, r)
			cfg := leastPrivileged(t, r, config.Options{})
			client, conn := mgmt.NewClient(cfg), dial(t, cfg)
			require.NoError(t, mgmt.Declare(conn.Connection, names, config.Classic, survey(t, client, config.Classic)))
			require.NoError(t, client.UnbindLegacy(t.Context(), "qps_key_42"))
			require.NoError(t, client.UnbindLegacy(t.Context(), "qps_key_gone"))
			require.NotContains(t, routes(r), "qps_exchange > qps_key_42")
			require.Contains(t, routes(r), "qps_exchange > qps_key_true")
			for _, step := range steps[:taken] {
				require.NoError(t, step(r.Channel()))
			}
			require.NoError(t, client.TakeOver(t.Context(), conn.Connection, list(t, client)))
			require.Equal(t, onlyIngress, routes(r))
		})
	}
}

func TestTakeOverOfKeyQueuesAloneRoutesEachMessageOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	layOutOriginal(t, r)
	r.API("DELETE", "queues/{vhost}/"+names.LegacyUnknown, nil, nil)
	cfg := leastPrivileged(t, r, config.Options{})
	client, conn, publisher := mgmt.NewClient(cfg), dial(t, cfg), r.Publisher()
	require.NoError(t, mgmt.Declare(conn.Connection, names, config.Classic, survey(t, client, config.Classic)))
	publisher.Text("", amqp.Table{"qps-key": "42"})
	publisher.Text("", amqp.Table{"qps-key": "new"})
	publisher.Flush()
	require.Equal(t, []int{1, 1}, []int{r.Ready("qps_key_42"), r.Ready(names.Ingress)})
	require.NoError(t, client.TakeOver(t.Context(), conn.Connection, list(t, client)))
	require.Equal(t, onlyIngress, routes(r))
}

func TestDeletingIngressLeavesNothingInTheOriginalsWay(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	require.NoError(t, mgmt.Declare(r.Connect(r.Endpoints), names, config.Classic, mgmt.Survey{}))
	r.API("DELETE", "queues/{vhost}/"+names.Ingress, nil, nil)
	layOutOriginal(t, r)
	publisher := r.Publisher()
	publisher.Text("", amqp.Table{"qps-key": "new"})
	publisher.Flush()
	require.Equal(t, 1, r.Ready(names.LegacyUnknown))
}

const disconnectedTimeout = "x-consumer-disconnected-timeout"

// layOutFirstRelease declares quorum queues as the first release did.
func layOutFirstRelease(t *testing.T, r *rig.Rig) {
	channel := r.Channel()
	for _, queue := range []string{names.Ingress, names.Dead, names.Holds, names.Replay, names.Owner, names.State} {
		arguments := amqp.Table{"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-delivery-limit": int64(math.MaxInt32)}
		if queue == names.Owner {
			arguments["x-single-active-consumer"] = true
		}
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		require.NoError(t, err)
	}
}

// RabbitMQ 4.3 refuses a declaration whose timeout differs from the queue's. Earlier versions do
// not compare it, so each half deletes a queue to see what is declared.
func TestDeclareKeepsAnInstallationsDisconnectedTimeout(t *testing.T) {
	t.Parallel()
	for name, isNew := range map[string]bool{"new": true, "of the first release": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			if !isNew {
				layOutFirstRelease(t, r)
			}
			cfg := leastPrivileged(t, r, config.Options{})
			client, conn := mgmt.NewClient(cfg), dial(t, cfg)
			require.NoError(t, mgmt.Declare(conn.Connection, names, config.Quorum, survey(t, client, config.Quorum)))
			found := survey(t, client, config.Quorum)
			r.API("DELETE", "queues/{vhost}/"+names.Owner, nil, nil)
			require.NoError(t, mgmt.Declare(conn.Connection, names, config.Quorum, found.TakenOver()))
			require.Subset(t, r.QueueNames(""), names.FixedQueues())
			for _, queue := range r.Queues() {
				if queue.Name != rig.Destination {
					// The first release has no tiers, and so never declares them.
					prompt := isNew || strings.HasPrefix(queue.Name, "qps_wait_")
					require.Equal(t, prompt, queue.Arguments[disconnectedTimeout] == 0.0, queue.Name)
					require.Equal(t, !prompt, found.FailsOverLate(queue.Name), queue.Name)
				}
			}
		})
	}
}

func TestTakeOverBesideAStrayThatStaysLosesNothing(t *testing.T) {
	r := rig.New(t)
	layOutOriginal(t, r)
	r.Queue("tap", nil)
	require.NoError(t, r.Channel().QueueBind("tap", "", names.Exchange, false, nil))
	cfg := leastPrivileged(t, r, config.Options{})
	client, conn, publisher := mgmt.NewClient(cfg), dial(t, cfg), r.Publisher()
	require.NoError(t, mgmt.Declare(conn.Connection, names, config.Classic, survey(t, client, config.Classic)))
	listing, done := list(t, client), make(chan error, 1)
	go func() { done <- client.TakeOver(t.Context(), conn.Connection, listing) }()
	missing := map[string]bool{}
	for finished := false; !finished; publisher.Flush() {
		finished = len(done) > 0
		body := fmt.Sprint(len(missing))
		missing[body] = true
		publisher.Text(body, amqp.Table{"qps-key": 1.5})
	}
	require.NoError(t, <-done)
	for _, queue := range []string{"qps_key_1.5", names.Ingress} {
		ready := r.Ready(queue)
		for _, body := range r.Inbox(queue).Await(ready).Bodies() {
			delete(missing, body)
		}
	}
	require.Empty(t, missing)
}
