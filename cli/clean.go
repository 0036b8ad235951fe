package cli

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/shovel"
)

func cleanCommand() *cli.Command {
	return &cli.Command{
		Name:        "clean",
		Usage:       "delete idle key queues, and exit; safe at any moment",
		Description: globalOptionsOnly,
		Action:      cleanUp,
	}
}

func cleanUp(c *cli.Context) error {
	cfg, log, err := setUp(c)
	if err != nil {
		return err
	}
	deleted, err := shovel.Clean(c.Context, cfg, log)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, "deleted", english.Plural(deleted, "idle queue", ""))
	return err
}
