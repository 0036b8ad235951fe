package layers

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

var names = mgmt.NewNames("")

func TestCheckNamesCauseAndRemedy(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	check := func(management ...string) error {
		return mgmt.NewClient(configFor(t, config.Options{Connection: []string{r.AMQP}, Management: management})).Check(t.Context())
	}
	serve := func(status int, body string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	const plugin = "rabbitmq-plugins enable rabbitmq_management"
	down, wrongPassword := nowhere(t, r.Endpoints).Management, r.As(r.Username(), "wrong-password").Management

	require.NoError(t, check(r.User(rig.Everything, "management").Management))
	require.NoError(t, check(down, r.Management))
	requirePermanent(t, check(wrongPassword), "check the user and password")
	require.NotContains(t, check(wrongPassword).Error(), "wrong-password")
	requirePermanent(t, check(r.User(rig.Everything).Management), "set_user_tags")
	requirePermanent(t, check(serve(http.StatusNotFound, "no")), plugin)
	requirePermanent(t, check(serve(http.StatusOK, "<html>")), plugin)
	requirePermanent(t, check(serve(http.StatusOK, "{}")), plugin)
	requirePermanent(t, check(rig.At(r.Management, hostOf(t, r.AMQP))), plugin)
	requirePermanent(t, check(strings.TrimSuffix(r.Management, "/")+"/no/such/prefix"), plugin)
	requirePermanent(t, check(strings.Replace(r.Management, "http:", "https:", 1)), "does not speak TLS")
	requirePassing(t, check(down), plugin)
	requirePassing(t, check(serve(http.StatusServiceUnavailable, "<html>")), "503")
	requirePassing(t, check(wrongPassword, down), "check the user and password")
}

func TestKeyQueuesAreFoundAgain(t *testing.T) {
	t.Parallel()
	queues := []backlog.Queue{
		{Key: "42"},
		{Key: "\xff\x00\r\n/%2F?#é", Generation: 1},
		{Key: strings.Repeat("k", 1024), Generation: 1<<62 + 1},
		{Key: "42", Generation: 1 << 41},
	}
	for _, queueType := range []string{config.Classic, config.Quorum} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			r := rig.Named(t, rig.Shared(t), rig.UniqueName()+"/a b%")
			cfg := leastPrivileged(t, r, config.Options{})
			client := mgmt.NewClient(cfg)
			for _, q := range append(queues, queues[0]) {
				require.NoError(t, client.DeclareKeyQueue(t.Context(), q, queueType))
			}
			other := mgmt.NewClient(leastPrivileged(t, r, config.Options{Namespace: "other"}))
			require.NoError(t, other.DeclareKeyQueue(t.Context(), queues[1], queueType))
			require.NoError(t, mgmt.Declare(dial(t, cfg).Connection, mgmt.NewNames("other"), queueType, mgmt.Survey{}))

			listing := list(t, client)
			require.ElementsMatch(t, queues, listing.KeyQueues)
			require.Equal(t, []string{"other"}, listing.Namespaces)
			require.Equal(t, queues[1:2], list(t, other).KeyQueues)
		})
	}
}

func list(t *testing.T, client *mgmt.Client) mgmt.Listing {
	t.Helper()
	listing, err := client.List(t.Context())
	require.NoError(t, err)
	return listing
}

func TestListMissesNothingWhileOtherQueuesComeAndGo(t *testing.T) {
	r := rig.New(t)
	client := mgmt.NewClient(leastPrivileged(t, r, config.Options{}))
	const queues = 520 // more than a page
	var declaring errgroup.Group
	declaring.SetLimit(8)
	for i := range queues {
		declaring.Go(func() error {
			return client.DeclareKeyQueue(t.Context(), backlog.Queue{Key: fmt.Sprint(i)}, config.Classic)
		})
	}
	require.NoError(t, declaring.Wait())

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	channel := r.Channel()
	var churning errgroup.Group
	churning.Go(func() (err error) {
		for ctx.Err() == nil && err == nil {
			if _, err = channel.QueueDeclare("qps_key_-", true, false, false, false, nil); err == nil {
				_, err = channel.QueueDelete("qps_key_-", false, false, false)
			}
		}
		return err
	})
	for range 10 {
		require.Len(t, list(t, client).KeyQueues, queues)
	}
	stop()
	require.NoError(t, churning.Wait())
}

func TestAKeyQueueOfAnotherFormatIsNotPassedOver(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Queue("qps_key_future", amqp.Table{"qps-format": "3"})
	_, err := mgmt.NewClient(leastPrivileged(t, r, config.Options{})).List(t.Context())
	requirePermanent(t, err, "run the version that made it")
}

func TestDeclareKeyQueueRefusals(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	q := backlog.Queue{Key: "k"}
	readOnly := mgmt.NewClient(configFor(t, config.Options{}, r.User(rig.Permissions{Read: ".*"}, "management")))
	requirePermanent(t, readOnly.DeclareKeyQueue(t.Context(), q, config.Classic), "set_permissions")

	client := mgmt.NewClient(leastPrivileged(t, r, config.Options{}))
	require.NoError(t, client.DeclareKeyQueue(t.Context(), q, config.Classic))
	requirePermanent(t, client.DeclareKeyQueue(t.Context(), q, config.Quorum), "exists with other settings")

	r.API("PUT", "vhost-limits/{vhost}/max-queues", map[string]int{"value": 1}, nil)
	requirePassing(t, client.DeclareKeyQueue(t.Context(), backlog.Queue{Key: "other"}, config.Classic), "limit")
}

func TestDirectoryLeavesOurOwnOut(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Queue("qps_results", nil)
	cfg := leastPrivileged(t, r, config.Options{})
	require.NoError(t, mgmt.Declare(dial(t, cfg).Connection, names, config.Classic, mgmt.Survey{}))
	queues, exchanges, err := mgmt.NewClient(cfg).Directory(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"qps_results", rig.Destination}, queues)
	require.Contains(t, exchanges, "amq.topic")
	require.NotContains(t, exchanges, names.Exchange)
	require.NotContains(t, exchanges, "")
}
