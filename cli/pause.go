package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func pauseCommand() *cli.Command {
	return &cli.Command{
		Name:      "pause",
		Usage:     "release nothing for a key, lock or shared limit",
		ArgsUsage: "KEY",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "for", Usage: "resume after `DURATION`, such as 30s or 2h", DefaultText: "until resume", EnvVars: variableFor("pause-for")},
		},
		Action: pause,
	}
}

func pause(c *cli.Context) error {
	if err := expectArgs(c, 1, 1); err != nil {
		return err
	}
	request := admin.Request{Key: keyArgument(c)}
	if c.String("for") == "" {
		return steer(c, admin.VerbPause, request, "paused until resume")
	}
	text := c.String("for")
	// A header's bare number is milliseconds, which nobody who types --for 30 means.
	_, notBare := header.Number(text)
	length, err := header.Duration(text)
	if notBare == nil || err != nil || length == 0 {
		return usageError("--for is %s: use a duration with its unit, such as 30s, 10m or 2h, above zero and up to a year", admin.Text(text).Shown())
	}
	request.For = length
	return steer(c, admin.VerbPause, request, "paused for "+length.String())
}
