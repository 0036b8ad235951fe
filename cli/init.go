package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

func initCommand() *cli.Command {
	return &cli.Command{
		Name:        "init",
		Usage:       "declare the exchanges and queues, and exit",
		Description: globalOptionsOnly,
		Action:      initialise,
	}
}

func initialise(c *cli.Context) error {
	cfg, log, err := setUp(c)
	if err != nil {
		return err
	}
	if err := shovel.Init(c.Context, cfg, log); err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.App.Writer, "%s is declared in vhost %q\n", mgmt.NewNames(cfg.Namespace).Exchange, cfg.Vhost())
	return err
}
