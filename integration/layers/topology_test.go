package layers

import (
	"fmt"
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
				instances.Go(func() error { return mgmt.Declare(conn.Connection, names, queueType, false) })
			}
			require.NoError(t, instances.Wait())

			r.API("DELETE", "exchanges/{vhost}/"+names.UnknownExchange, nil, nil)
			r.API("DELETE", "queues/{vhost}/"+names.Holds, nil, nil)
			require.NoError(t, mgmt.Declare(dial(t, cfg).Connection, names, queueType, false))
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
	requirePermanent(t, mgmt.Declare(readOnly.Connection, names, config.Classic, false), "set_permissions")

	require.NoError(t, r.Channel().ExchangeDeclare(names.Exchange, amqp.ExchangeDirect, true, false, false, false, nil))
	conn := dial(t, leastPrivileged(t, r, config.Options{}))
	requirePermanent(t, mgmt.Declare(conn.Connection, names, config.Classic, false), "exchange qps_exchange, which exists with other settings")
	requirePermanent(t, mgmt.Declare(conn.Connection, names, config.Quorum, false), "queue qps_ingress, which exists with other settings")
	conn.Abort()
	requirePassing(t, mgmt.Declare(conn.Connection, names, config.Classic, false), "cannot open a channel")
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

	done := make(chan error, 1)
	go func() {
		err := mgmt.Declare(conn.Connection, names, config.Classic, listing.LegacyUnknown)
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
	require.Equal(t, []string{"qps_unknown_exchange > qps_ingress"}, routes(r))
}

func TestTakeOverResumesAfterAnyStep(t *testing.T) {
	t.Parallel()
	steps := []func(*amqp.Channel) error{
		func(c *amqp.Channel) error { return c.QueueBind(names.Ingress, "", names.Exchange, false, nil) },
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
			require.NoError(t, mgmt.Declare(conn.Connection, names, config.Classic, true))
			require.NoError(t, client.UnbindLegacy(t.Context(), "qps_key_42"))
			require.NoError(t, client.UnbindLegacy(t.Context(), "qps_key_gone"))
			require.NotContains(t, routes(r), "qps_exchange > qps_key_42")
			require.Contains(t, routes(r), "qps_exchange > qps_key_true")
			for _, step := range steps[:taken] {
				require.NoError(t, step(r.Channel()))
			}
			require.NoError(t, client.TakeOver(t.Context(), conn.Connection, list(t, client)))
			require.Equal(t, []string{"qps_unknown_exchange > qps_ingress"}, routes(r))
		})
	}
}
