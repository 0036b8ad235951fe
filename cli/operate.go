package cli

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// withClient runs an operator's command over a connection of its own.
func withClient(c *cli.Context, do func(*admin.Client) error) error {
	cfg, err := configFrom(c)
	if err != nil {
		return err
	}
	client, err := admin.Connect(c.Context, cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	return do(client)
}

// ask gives one command to the owner.
func ask(c *cli.Context, verb admin.Verb, request admin.Request) (reply admin.Reply, err error) {
	if err := request.Check(verb); err != nil {
		return reply, wrongUsage{err}
	}
	err = withClient(c, func(client *admin.Client) error {
		defer startProgress(c, "waiting for the owner").stop()
		reply, err = client.Do(c.Context, verb, request)
		return err
	})
	return reply, err
}

// steer gives a command that changes a key, and then says what is now so.
func steer(c *cli.Context, verb admin.Verb, request admin.Request, outcome string) error {
	reply, err := ask(c, verb, request)
	if err != nil {
		return err
	}
	return writeOutcome(c.App.Writer, request.Key, outcome, reply)
}

func writeOutcome(w io.Writer, key admin.Text, outcome string, reply admin.Reply) error {
	if reply.Unchanged {
		outcome = "nothing changed"
	}
	if _, err := fmt.Fprintf(w, "%s: %s\n", key.Shown(), outcome); err != nil {
		return err
	}
	return writeNotes(w, reply.Notes)
}

func writeNotes(w io.Writer, notes []string) error {
	for _, note := range notes {
		if _, err := fmt.Fprintln(w, sentence(note)); err != nil {
			return err
		}
	}
	return nil
}

func say(c *cli.Context, format string, args ...any) error {
	_, err := fmt.Fprintf(c.App.Writer, format+"\n", args...)
	return err
}

func keyArgument(c *cli.Context) admin.Text { return admin.Text(c.Args().First()) }

// yesFlag has no variable, which would answer for commands not yet typed.
func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Usage: "confirm that the messages are to be discarded"}
}

func jsonFlag(usage string) cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: usage, EnvVars: variableFor("json")}
}
