package cli

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"
)

// probeCommand prints what it was given.
func probeCommand(name string) *cli.Command {
	return &cli.Command{
		Name: name, HideHelpCommand: true, OnUsageError: onUsageError,
		Flags: []cli.Flag{&cli.DurationFlag{Name: "probe-for"}, &cli.BoolFlag{Name: "probe-yes"}},
		Action: func(c *cli.Context) error {
			cfg, err := configFrom(c)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(c.App.Writer, "%v %q %v %v", cfg.Nodes, c.Args().Slice(), c.Duration("probe-for"), c.Bool("probe-yes"))
			return err
		},
	}
}

type outcome struct {
	code           int
	stdout, stderr string
}

// typed runs a command line, with no option coming from the environment but those given.
func typed(t *testing.T, line string, environment ...string) outcome {
	for _, flag := range globalOptions() {
		t.Setenv(flag.(cli.DocGenerationFlag).GetEnvVars()[0], "")
	}
	for _, setting := range environment {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	var stdout, stderr bytes.Buffer
	app := newApp("1.2.3", strings.NewReader(""), &stdout, &stderr)
	app.Commands = append(app.Commands, probeCommand("probe"), &cli.Command{Name: "group", Subcommands: []*cli.Command{probeCommand("inner")}})
	return outcome{run(t.Context(), app, strings.Fields(line)), stdout.String(), stderr.String()}
}

func TestOptionsGoAnywhere(t *testing.T) {
	const a, b = " --connection amqp://a ", " --connection=amqp://b "
	for _, line := range []string{
		a + b + "probe --probe-for 5s --probe-yes Key",
		"PROBE Key --probe-for=5s" + a + b + "--probe-yes",
		"--probe-for 5s" + a + "--probe-yes Probe" + b + "-- Key",
		"-connection amqp://a,amqp://b probe --probe-yes Key -probe-for 5s",
		"--probe-for 5s Group" + a + "INNER Key --probe-yes" + b,
	} {
		require.Equal(t, outcome{stdout: `[a:5672 b:5672] ["Key"] 5s true`}, typed(t, line), line)
	}
}

func TestArgumentsThatLookLikeSomethingElse(t *testing.T) {
	got := typed(t, "probe help -100123 - --connection amqp://a -- --probe-yes")
	require.Equal(t, outcome{stdout: `[a:5672] ["help" "-100123" "-" "--probe-yes"] 0s false`}, got)
}

func TestOptionsOverrideTheEnvironment(t *testing.T) {
	const variable = "RABBIT_CONN_STRING=amqp://u:p,q@a, amqp://u:p,q@b"
	require.Contains(t, typed(t, "probe", variable).stdout, "[a:5672 b:5672]")
	require.Contains(t, typed(t, "probe --connection amqp://c", variable).stdout, "[c:5672]")
	require.Contains(t, typed(t, "probe", variable, "QPS_QUEUE_TYPE=x").stderr, "--queue-type")
}

func TestUsageErrorsAreOneLineAndExit2(t *testing.T) {
	for line, want := range map[string]string{
		"probe":                                "--connection or RABBIT_CONN_STRING is required",
		"--connection amqp://u:s3cret@h":       "a command is missing",
		"amqp://u:s3cret@h probe":              "unknown command",
		"--password s3cret probe":              "unknown option --password",
		"probe --password=s3cret":              "unknown option --password",
		"probe --connection":                   "--connection needs a value",
		"probe --probe-for soon":               "probe-for",
		"help nothing":                         `unknown command "nothing"`,
		"group":                                "see rabbit-qps help group",
		"group nothing":                        `unknown command "nothing"`,
		"staart":                               "(did you mean start?)",
		"dead lst":                             "(did you mean list?)",
		"probe --connektion x":                 "(did you mean --connection?)",
		"--connektion amqp://u:s3cret@h probe": "(did you mean --connection?)",
		"frobnicate":                           `"frobnicate": see`,
		"dead purge --yes --limit=":            `--limit is "": use a whole number`,
		"status --limit ten":                   "--limit is ten: use a whole number",
		"status --limit 010":                   "--limit is 010: use a whole number",
		"publish --priority -1":                "--priority is -1: use a whole number",
		"status --json=maybe":                  "--json is maybe: give it no value",
		"demo --live":                          "name one demo",
		"purge vendor":                         "every waiting and delayed message of the key vendor",
		"health":                               "QPS_LISTEN",
		"health extra --listen 127.0.0.1:1":    "wrong number of arguments",
	} {
		got := typed(t, line)
		require.Equal(t, exitUsage, got.code, line)
		require.Empty(t, got.stdout, line)
		require.Contains(t, got.stderr, want)
		require.Equal(t, 1, strings.Count(got.stderr, "\n"), line)
		require.NotContains(t, got.stderr, "s3cret")
	}
}

func TestHelpAndVersion(t *testing.T) {
	for line, want := range map[string]string{
		"": "--connection", "help": "--connection", "HELP": "--connection", "-h": "--connection", "h": "--connection",
		"help health": "--ready", "health --help": "--ready", "group help inner": "--probe-for", "help group": "inner",
		"--version": "1.2.3", "health --version": "1.2.3", "help status": "global options",
	} {
		got := typed(t, line, "RABBIT_CONN_STRING=amqp://u:s3cret@h", "QPS_PASSWORD_FILE=s3cret")
		require.Zero(t, got.code, line)
		require.Contains(t, got.stdout, want, line)
		require.NotContains(t, got.stdout, "s3cret")
	}
}

func TestAnInterruptionIsAFailureButForStart(t *testing.T) {
	// A broker that never answers.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	address := silent.Addr().String()

	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for command, want := range map[string]int{"start": 0, "init": exitFailure, "clean": exitFailure, "status": exitFailure} {
		var stdout, stderr bytes.Buffer
		args := []string{command, "--connection", "amqp://" + address, "--management", "http://" + address}
		require.Equal(t, want, run(ctx, newApp("", nil, &stdout, &stderr), args), command)
		require.Equal(t, want != 0, strings.Contains(stderr.String(), "interrupted before it had finished"), stderr.String())
		require.Empty(t, stdout.String())
	}
}

func TestOnlyADeliberateSecondSignalCutsTheStopShort(t *testing.T) {
	for gap, want := range map[time.Duration]int{time.Millisecond: 0, time.Second: exitFailure} {
		synctest.Test(t, func(t *testing.T) {
			finished, signals := make(chan int, 1), make(chan os.Signal, 2)
			signals <- os.Interrupt
			time.AfterFunc(gap, func() { signals <- os.Interrupt })
			slowStop := func() { time.AfterFunc(5*time.Second, func() { finished <- 0 }) }
			require.Equal(t, want, awaitExit(finished, signals, slowStop, new(bytes.Buffer)), gap)
		})
	}
}

func TestHealth(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	port := strings.TrimPrefix(server.URL, "http://127.0.0.1:")
	for _, host := range []string{"", ":", "0.0.0.0:", "[::]:", "127.0.0.1:"} {
		require.Equal(t, outcome{stdout: "healthy\n"}, typed(t, "health", "QPS_LISTEN="+host+port))
	}
	notReady := typed(t, "health --ready --listen "+port)
	require.Equal(t, exitFailure, notReady.code)
	require.Contains(t, notReady.stderr, "/readyz answered 503")

	server.Close()
	require.Equal(t, exitFailure, typed(t, "health --listen "+port).code)
}
