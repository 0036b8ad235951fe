package cli

import (
	"cmp"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/demo"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:      "demo",
		Usage:     "show a RabbitMQ pattern, plain and then throttled; alone, list them",
		ArgsUsage: "[NAME]",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "keep", Usage: "leave its queues and exchanges, for the management UI", EnvVars: variableFor("demo-keep")},
			&cli.BoolFlag{Name: "live", Usage: "go on with live traffic until Ctrl-C (demo qps)", EnvVars: variableFor("demo-live")},
			// No variable, which would turn every later demo into a removal.
			&cli.StringFlag{Name: "remove", Usage: "remove what was kept under the names demo.`ID`.*"},
		},
		Action: func(c *cli.Context) error {
			switch {
			case c.IsSet("remove"):
				return removeDemo(c)
			case c.NArg() == 0 && !c.Bool("live") && !c.Bool("keep"):
				return listDemos(c)
			}
			return runDemo(c)
		},
	}
}

func listDemos(c *cli.Context) error {
	if err := say(c, "%-9s %s", "DEMO", "CHOOSE THE PATTERN WHEN"); err != nil {
		return err
	}
	for _, d := range demo.All {
		if err := say(c, "%-9s %s", d.Name, d.ChooseWhen); err != nil {
			return err
		}
	}
	return say(c, "\nTo run one: rabbit-qps demo qps --connection amqp://localhost")
}

func runDemo(c *cli.Context) error {
	if c.NArg() != 1 {
		return usageError("name one demo, as in rabbit-qps demo qps")
	}
	d, found := demo.Named(c.Args().First())
	if !found {
		var names []string
		for _, d := range demo.All {
			names = append(names, d.Name)
		}
		return usageError("there is no demo %s: use one of %s", keyArgument(c).Shown(), strings.Join(names, ", "))
	}
	if c.Bool("live") && !d.HasTraffic() {
		return usageError("demo %s has no live traffic: use demo qps --live", d.Name)
	}
	cfg, err := configFrom(c)
	if err != nil {
		return err
	}
	// A sidecar's ordinary log would interrupt the story.
	log, err := config.NewLogger(c.App.ErrWriter, cmp.Or(c.String("log-level"), "warn"), c.String("log-format"))
	if err != nil {
		return wrongUsage{err}
	}
	// A closed pipe or terminal must not end the process before it has tidied up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGHUP)
	defer stop()
	return demo.Run(ctx, cfg, d, demo.Options{Keep: c.Bool("keep"), Live: c.Bool("live"), Out: c.App.Writer, Log: log})
}

func removeDemo(c *cli.Context) error {
	id := strings.ToLower(strings.TrimSpace(c.String("remove")))
	if c.NArg() > 0 || !demo.ValidRunID(id) {
		return usageError("write rabbit-qps demo --remove ID, with the six letters and digits that follow demo. in the kept names")
	}
	cfg, err := configFrom(c)
	if err != nil {
		return err
	}
	if err := demo.Remove(c.Context, cfg, id); err != nil {
		return err
	}
	return say(c, "removed the demo %s", id)
}
