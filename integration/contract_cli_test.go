package integration

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractHelpAndVersion(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Sidecar = r.As("someone", "s3cret")
	for _, args := range [][]string{{"help"}, {"--help"}, {"-h"}} {
		help := r.MustRun(args...)
		for _, word := range []string{"init", "clean", "start", "--connection", "RABBIT_CONN_STRING", "--management", "MANAGEMENT_CONN_STRING"} {
			assert.Contains(t, help, word, "%v", args)
		}
		assert.NotContains(t, help, "s3cret")
	}
	assert.Regexp(t, `^rabbit-qps (version )?\S+\n$`, r.MustRun("--version"))
}

func TestContractOptionsGoBeforeOrAfterTheCommand(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	good := r.Sidecar
	r.Sidecar = r.As("nobody", "options win over variables")
	r.MustRun("--connection", good.AMQP, "--management", good.Management, "init")
	r.MustRun("init", "--connection="+good.AMQP, "--management="+good.Management)
	r.MustRun("--connection", good.AMQP, "clean", "--management", good.Management)
}

// requireOneLineFailure requires an exit code and one line, past any progress, that has all the words.
func requireOneLineFailure(t *testing.T, result rig.Result, code int, words ...string) {
	t.Helper()
	var lines []string
	for line := range strings.Lines(result.Stderr) {
		if !strings.Contains(line, "INFO") {
			lines = append(lines, line)
		}
	}
	require.Equal(t, code, result.Code, result.Stderr)
	require.Len(t, lines, 1)
	for _, word := range words {
		assert.Contains(t, lines[0], word)
	}
	assert.Empty(t, result.Stdout)
	assert.NotContains(t, result.Stderr, "s3cret")
}

func TestContractUsageErrorsExitTwo(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for _, c := range []struct {
		args []string
		word string
	}{
		{[]string{"launch"}, "launch"},
		{[]string{"init", "--no-such-option"}, "no-such-option"},
		{[]string{"init", "--namespace"}, "namespace"},
		{[]string{"init", "surplus"}, "init"},
		{[]string{"init", "--namespace", "Not_Valid"}, "--namespace"},
		{[]string{"init", "--queue-type", "stream"}, "quorum"},
		{[]string{"init", "--connection", r.As("user", "s3cret").Management}, "amqp://"},
		{[]string{"init", "--connection", "amqp://user:s3cret@[broken"}, "--connection"},
		{[]string{"init", r.As("user", "s3cret").AMQP}, "init"},
	} {
		t.Run(c.word, func(t *testing.T) { requireOneLineFailure(t, r.For(t).Run(c.args...), 2, c.word) })
	}
	r.Env = []string{"RABBIT_CONN_STRING="}
	requireOneLineFailure(t, r.Run("start"), 2, "--connection", "RABBIT_CONN_STRING")
}

func TestContractLastingFailuresExitOne(t *testing.T) {
	t.Parallel()
	notManagement := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(notManagement.Close)
	for name, c := range map[string]struct {
		spoil func(*rig.Rig)
		// words name the cause and the remedy.
		words []string
	}{
		"wrong password": {
			func(r *rig.Rig) { r.Sidecar = r.Sidecar.As(r.Sidecar.Username(), "wrong-s3cret") },
			[]string{"login", "password"},
		},
		"wrong management password": {
			func(r *rig.Rig) { r.Sidecar.Management = r.Sidecar.As(r.Sidecar.Username(), "wrong-s3cret").Management },
			[]string{"management", "password"},
		},
		"missing vhost": {
			func(r *rig.Rig) { r.Sidecar = r.Sidecar.In("no-such-vhost") },
			[]string{"no-such-vhost", "rabbitmqctl"},
		},
		"no management tag": {
			func(r *rig.Rig) { r.Sidecar = r.UserWithPassword("s3cret", rig.Everything) },
			[]string{"management tag"},
		},
		"no permission": {
			func(r *rig.Rig) {
				r.Permit(r.Sidecar.Username(), rig.Permissions{Configure: "^$", Write: ".*", Read: ".*"})
			},
			[]string{"permission", "set_permissions"},
		},
		"not the management API": {
			func(r *rig.Rig) {
				r.Sidecar.Management = rig.At(r.Sidecar.Management, notManagement.Listener.Addr().String())
			},
			[]string{"management API", "rabbitmq_management"},
		},
		"conflicting exchange": {
			func(r *rig.Rig) {
				r.API("PUT", "exchanges/{vhost}/"+rig.Exchange, amqp.Table{"type": "direct", "durable": true}, nil)
			},
			[]string{rig.Exchange, "delete"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			r.Sidecar = r.UserWithPassword("s3cret", rig.Everything, "management")
			c.spoil(r)
			for _, command := range []string{"init", "start"} {
				requireOneLineFailure(t, r.Run(command), 1, c.words...)
			}
		})
	}
}

// A closed port may be a broker that is still booting, so start waits for ever, and init for a while.
func TestContractMissingManagementPluginIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Sidecar = r.UserWithPassword("s3cret", rig.Everything, "management")
	r.Sidecar.Management = rig.At(r.Sidecar.Management, rig.FreeAddr(t))
	const remedy = "rabbitmq-plugins enable rabbitmq_management"
	sidecar := r.Launch("start")
	result := r.Run("init")
	assert.Equal(t, 1, result.Code)
	assert.Regexp(t, `(?m)^rabbit-qps: .*`+remedy, result.Stderr)
	sidecar.Stop()
	assert.Equal(t, 1, strings.Count(sidecar.Log(), remedy))
	assert.NotContains(t, sidecar.Log()+result.Stderr, "s3cret")
}

func TestContractAwkwardPasswordAndVhostWorkAndStaySecret(t *testing.T) {
	t.Parallel()
	const password = "s3cret:/@%,# é"
	r := rig.Named(t, rig.Shared(t), rig.UniqueName()+"/a b%2F?é")
	r.Sidecar = r.UserWithPassword(password, rig.Everything, "management")
	sidecar := r.Start("--log-level", "debug")
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, deepBacklog, delayMs(hourMs))
	sink.Expect(1)
	r.AwaitQueues(keyQueues, 1)
	sidecar.Stop()
	assert.NotContains(t, sidecar.Log()+sidecar.Stdout(), "s3cret")
}
