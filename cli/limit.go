package cli

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func limitCommand() *cli.Command {
	return &cli.Command{
		Name:      "limit",
		Usage:     "override the rate of a key, lock or shared limit, for waiting messages too",
		ArgsUsage: "KEY RATE, or KEY --clear",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "burst", Usage: "let it spend `N` tokens at once when it has been idle", DefaultText: "1", EnvVars: variableFor("limit-burst")},
			&cli.BoolFlag{Name: "clear", Usage: "go back to what headers and rules say", EnvVars: variableFor("limit-clear")},
		},
		Action: limitKey,
	}
}

func limitKey(c *cli.Context) error {
	if c.NArg() == 0 {
		return expectArgs(c, 1, 2)
	}
	// A rate may be several words: 100 per minute.
	request := admin.Request{Key: keyArgument(c), Rate: strings.TrimSpace(strings.Join(c.Args().Tail(), " "))}
	if c.Bool("clear") == (request.Rate != "") {
		return usageError("give either a rate, such as 100/s or 600/min, or --clear")
	}
	outcome := "limited to " + admin.Text(request.Rate).Shown()
	if c.Bool("clear") {
		outcome = "override cleared"
	}
	if text := c.String("burst"); text != "" {
		var err error
		if request.Burst, err = header.Number(text); err != nil || request.Burst < 1 {
			return usageError("--burst is %s: use a number of tokens, from 1", admin.Text(text).Shown())
		}
		outcome += ", burst " + strings.TrimSpace(text)
	}
	return steer(c, admin.VerbLimit, request, outcome)
}
