package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func deadCommand() *cli.Command {
	return &cli.Command{
		Name:  "dead",
		Usage: "list, replay or purge the messages that could not be delivered",
		Subcommands: []*cli.Command{
			{
				Name: "list", Usage: "show dead letters and their reasons, oldest first",
				Flags: deadFlags("list", 50, jsonFlag("write each letter as a line of JSON")), Action: listDead,
			},
			{
				Name: "replay", Usage: "send dead letters through their limits again",
				Flags:  deadFlags("replay", 0),
				Action: func(c *cli.Context) error { return removeDead(c, "replayed", (*admin.Client).ReplayDead) },
			},
			{
				Name: "purge", Usage: "discard dead letters",
				Flags: deadFlags("purge", 0, yesFlag()), Action: purgeDead,
			},
		},
	}
}

func deadFlags(command string, limit int, more ...cli.Flag) []cli.Flag {
	variable := func(name string) []string { return variableFor("dead-" + command + "-" + name) }
	return append([]cli.Flag{
		&cli.StringFlag{Name: "key", Usage: "only the letters of `KEY`", EnvVars: variable("key")},
		&cli.StringFlag{Name: "reason", Usage: "only those whose reason contains `TEXT`, in any letter case", EnvVars: variable("reason")},
		&cli.IntFlag{Name: "limit", Value: limit, Base: 10, Usage: "only the oldest `N`; 0 is all", EnvVars: variable("limit")},
	}, more...)
}

func deadPass(c *cli.Context) (admin.DeadPass, error) {
	pass := admin.DeadPass{
		DeadFilter: admin.DeadFilter{Key: admin.Text(c.String("key")), Reason: admin.Text(strings.TrimSpace(c.String("reason")))},
		Limit:      c.Int("limit"),
	}
	// An unset shell variable must not turn a filter into "everything".
	if c.IsSet("key") && pass.Key == "" || c.IsSet("reason") && pass.Reason == "" {
		return pass, usageError("--key and --reason cannot be empty: leave them out to choose every letter")
	}
	if err := pass.Check(); err != nil {
		return pass, wrongUsage{err}
	}
	return pass, expectArgs(c, 0, 0)
}

func reportTo(line *progress, verb string) func(admin.Progress) {
	return func(p admin.Progress) {
		line.set(fmt.Sprintf("read %s of %s, %s %s", commas(p.Read), commas(p.Total), verb, commas(p.Done)))
	}
}

func listDead(c *cli.Context) error {
	pass, err := deadPass(c)
	if err != nil {
		return err
	}
	// Piped into head, it must live to put the letters back in order.
	signal.Ignore(syscall.SIGPIPE)
	return withClient(c, func(client *admin.Client) error {
		line := startProgress(c, "reading dead letters")
		pass.Report = reportTo(line, "listed")
		done, err := client.ListDead(c.Context, pass, func(m admin.Message) error {
			return line.aside(func() error { return writeMessage(c.App.Writer, m, c.Bool("json")) })
		})
		line.stop()
		if errors.Is(err, syscall.EPIPE) {
			return nil
		}
		if err != nil {
			return err
		}
		hint := ""
		if done.Done == pass.Limit && done.Done > 0 && done.Done < done.Total {
			hint = "; --limit 0 lists all"
		}
		_, err = fmt.Fprintf(c.App.ErrWriter, "listed %s of %s%s\n", commas(done.Done), counted(done.Total, "dead letter"), hint)
		return err
	})
}

func purgeDead(c *cli.Context) error {
	if !c.Bool("yes") {
		return usageError("dead purge discards dead letters for good: add --yes to do it")
	}
	return removeDead(c, "purged", (*admin.Client).PurgeDead)
}

func removeDead(c *cli.Context, verb string, run func(*admin.Client, context.Context, admin.DeadPass) (admin.Progress, error)) error {
	pass, err := deadPass(c)
	if err != nil {
		return err
	}
	return withClient(c, func(client *admin.Client) error {
		line := startProgress(c, "reading dead letters")
		pass.Report = reportTo(line, verb)
		done, err := run(client, c.Context, pass)
		line.stop()
		outcome := fmt.Sprintf("%s %s of %s", verb, commas(done.Done), counted(done.Total, "dead letter"))
		if err != nil && done.Total > 0 {
			return fmt.Errorf("%w; %s, and the rest are still dead", unfinished(err), outcome)
		}
		if err != nil {
			return err
		}
		return say(c, "%s", outcome)
	})
}
