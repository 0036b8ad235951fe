package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func resumeCommand() *cli.Command {
	return &cli.Command{
		Name:      "resume",
		Usage:     "end the pause or hold of a key, lock or shared limit",
		ArgsUsage: "KEY",
		Action: func(c *cli.Context) error {
			if err := expectArgs(c, 1, 1); err != nil {
				return err
			}
			return steer(c, admin.VerbResume, admin.Request{Key: keyArgument(c)}, "resumed")
		},
	}
}
