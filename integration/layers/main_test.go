// Package layers tests single packages, in the test's own process, against a real broker.
package layers

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

func configFor(t *testing.T, options config.Options, nodes ...rig.Endpoints) config.Config {
	t.Helper()
	for _, node := range nodes {
		options.Connection = append(options.Connection, node.AMQP)
		options.Management = append(options.Management, node.Management)
	}
	cfg, err := config.New(options)
	require.NoError(t, err)
	return cfg
}

// leastPrivileged is a user with only the management tag and the rig's vhost.
func leastPrivileged(t *testing.T, r *rig.Rig, options config.Options) config.Config {
	t.Helper()
	return configFor(t, options, r.User(rig.Everything, "management"))
}

func dial(t *testing.T, cfg config.Config) *wire.Conn {
	t.Helper()
	conn, err := wire.Dial(t.Context(), cfg, "test")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// nowhere is a node that is down.
func nowhere(t *testing.T, like rig.Endpoints) rig.Endpoints {
	return rig.Endpoints{AMQP: rig.At(like.AMQP, rig.FreeAddr(t)), Management: rig.At(like.Management, rig.FreeAddr(t))}
}

func requirePermanent(t *testing.T, err error, remedy string) {
	t.Helper()
	require.ErrorContains(t, err, remedy)
	require.True(t, wire.Permanent(err), "not permanent: %v", err)
	require.NotContains(t, err.Error(), "\n")
	t.Log(err)
}

func requirePassing(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.False(t, wire.Permanent(err), "permanent: %v", err)
	require.NotContains(t, err.Error(), "\n")
	t.Log(err)
}

func requireNoLeak(t *testing.T, before goleak.Option) {
	t.Helper()
	var leaks error
	defer func() { require.NoError(t, leaks) }()
	rig.Await(t, rig.Patience, "goroutines to end", func() bool { leaks = goleak.Find(before); return leaks == nil })
}
