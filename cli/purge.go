package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func purgeCommand() *cli.Command {
	return &cli.Command{
		Name:      "purge",
		Usage:     "discard all that waits on a key, or the overflow of a lock or shared limit",
		ArgsUsage: "KEY --yes",
		Flags:     []cli.Flag{yesFlag()},
		Action:    purge,
	}
}

func purge(c *cli.Context) error {
	if err := expectArgs(c, 1, 1); err != nil {
		return err
	}
	key := keyArgument(c)
	if !c.Bool("yes") {
		return usageError("purge discards for good every message that waits on %s: add --yes to do it", key.Shown())
	}
	reply, err := ask(c, admin.VerbPurge, admin.Request{Key: key})
	if err != nil {
		return err
	}
	return say(c, "%s: purged %s", key.Shown(), counted(reply.Purged, "message"))
}
