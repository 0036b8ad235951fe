package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func peekCommand() *cli.Command {
	return &cli.Command{
		Name:      "peek",
		Usage:     "show a key's next messages, without disturbing their order",
		ArgsUsage: "KEY, or [KEY] --sent",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "limit", Value: 10, Base: 10, Usage: "show at most `N` messages", EnvVars: variableFor("peek-limit")},
			&cli.BoolFlag{Name: "sent", Usage: "show released messages, which start --keep-sent keeps", EnvVars: variableFor("peek-sent")},
			jsonFlag("write each message as a line of JSON"),
		},
		Action: peek,
	}
}

func peek(c *cli.Context) error {
	if err := expectArgs(c, 0, 1); err != nil {
		return err
	}
	reply, err := ask(c, admin.VerbPeek, admin.Request{Key: keyArgument(c), Limit: c.Int("limit"), Sent: c.Bool("sent")})
	if err != nil {
		return err
	}
	for _, message := range reply.Messages {
		if err := writeMessage(c.App.Writer, message, c.Bool("json")); err != nil {
			return err
		}
	}
	if len(reply.Messages) == 0 {
		reply.Notes = append([]string{"no messages"}, reply.Notes...)
	}
	return writeNotes(c.App.ErrWriter, reply.Notes)
}
