package cli

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func purgeCommand() *cli.Command {
	return &cli.Command{
		Name:      "purge",
		Usage:     "discard a key's waiting and delayed messages",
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
		return usageError("purge discards for good every waiting and delayed message of the key %s: add --yes to do it", key.Shown())
	}
	reply, err := ask(c, admin.VerbPurge, admin.Request{Key: key})
	if alarm, blocked := errors.AsType[admin.AlarmError](err); blocked {
		return purgeInAlarm(c, key, alarm)
	}
	if err != nil {
		return err
	}
	return writeOutcome(c.App.Writer, key, "purged "+counted(reply.Purged, "message"), reply)
}
