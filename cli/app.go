// Package cli is the command line, with one file to a command. Commands write
// results to c.App.Writer, stop when c.Context ends, and return their errors.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// signalEcho is how soon a signal is the same one again: timeout(1) and other
// wrappers pass it on to their child, which also gets its process group's.
const signalEcho = 500 * time.Millisecond

// commands are in the order in which help shows them.
func commands() []*cli.Command {
	return []*cli.Command{
		startCommand(),
		sidecarCommand(),
		initCommand(),
		cleanCommand(),
		statusCommand(),
		pauseCommand(),
		resumeCommand(),
		limitCommand(),
		peekCommand(),
		purgeCommand(),
		deadCommand(),
		publishCommand(),
		rulesCommand(),
		demoCommand(),
		healthCommand(),
	}
}

// Main runs the process's command line and returns its exit code. An empty
// version is taken from the build.
func Main(version string) int {
	if build, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = build.Main.Version
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	finished := make(chan int, 1)
	go func() { finished <- run(ctx, newApp(version, os.Stdin, os.Stdout, os.Stderr), os.Args[1:]) }()
	return awaitExit(finished, signals, stop, os.Stderr)
}

// awaitExit asks the command to stop at the first signal, and gives up on it at a later one.
func awaitExit(finished <-chan int, signals <-chan os.Signal, stop func(), stderr io.Writer) int {
	var stopped time.Time
	for {
		select {
		case code := <-finished:
			return code
		case <-signals:
			if stopped.IsZero() {
				stopped = time.Now()
				stop()
			} else if time.Since(stopped) > signalEcho {
				return report(stderr, errors.New("a second signal cut the stop short"))
			}
		}
	}
}

func newApp(version string, stdin io.Reader, stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:      "rabbit-qps",
		HelpName:  "rabbit-qps",
		Usage:     "pace RabbitMQ messages by key",
		UsageText: "rabbit-qps [OPTIONS] COMMAND\n\nOptions may also follow the command. For a command's own: rabbit-qps help COMMAND",
		Version:   version,
		Flags:     globalOptions(),
		Commands:  commands(),
		Reader:    stdin,
		Writer:    stdout,
		ErrWriter: stderr,
		// A comma may be part of a password or of a header's value.
		DisableSliceFlagSeparator: true,
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
	for _, command := range withDescendants(app.Commands) {
		command.OnUsageError = onUsageError
		command.HideHelpCommand = true // or a key could not be called "help"
		if command.Action == nil {
			command.ArgsUsage = "COMMAND"
		} else if command.Description == "" {
			command.Description = "For the global options, see rabbit-qps help."
		}
		for _, flag := range command.Flags {
			if toggle, ok := flag.(*cli.BoolFlag); ok {
				toggle.DisableDefaultText = true
			}
		}
	}
	return app
}

func run(ctx context.Context, app *cli.App, args []string) int {
	arranged, err := arrange(app, args)
	if err != nil {
		arranged, err = sidecarDespite(err, app, args)
	}
	if err == nil {
		err = app.RunContext(ctx, append([]string{app.Name}, arranged...))
	}
	if err == nil {
		return 0
	}
	return report(app.ErrWriter, unfinished(err))
}

// unfinished words an interruption. It is a failure, which a script must not take
// for done: a command that is meant to run until it is stopped returns nil.
func unfinished(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before it had finished")
	}
	return err
}

// report writes an error as one harmless line, and returns its exit code.
func report(stderr io.Writer, err error) int {
	_, _ = fmt.Fprintln(stderr, "rabbit-qps:", harmless(err))
	if errors.As(err, new(wrongUsage)) {
		return exitUsage
	}
	return exitFailure
}

// harmless is an error's text on one line, with no password and nothing for a terminal to act on.
func harmless(err error) string {
	return config.Redact(strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " "))
}

type wrongUsage struct{ error }

// usageError is fmt.Errorf for a mistake in the command line, which exits 2.
func usageError(format string, args ...any) error {
	return wrongUsage{fmt.Errorf(format, args...)}
}

func onUsageError(_ *cli.Context, err error, _ bool) error { return wrongUsage{err} }

// expectArgs is a usage error unless the command has from fewest to most arguments.
func expectArgs(c *cli.Context, fewest, most int) error {
	if c.NArg() < fewest || c.NArg() > most {
		return usageError("wrong number of arguments: write %s", strings.TrimSpace(c.Command.HelpName+" "+c.Command.ArgsUsage))
	}
	return nil
}
