package cli

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/dashboard"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

// memoryLimit makes the collector work harder before a small container is killed.
const memoryLimit = 200<<20 + ballast

// ballast keeps the collector from running every thousand messages on a small heap.
// Memory that is never touched counts toward its target, but not toward the process.
const ballast = 10 << 20

func startCommand() *cli.Command {
	return &cli.Command{
		Name:        "start",
		Usage:       "declare what is missing, then pace messages until stopped",
		Description: globalOptionsOnly,
		Action:      start,
	}
}

func start(c *cli.Context) error {
	cfg, log, err := setUp(c)
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	defer runtime.KeepAlive(make([]byte, ballast))
	// It reloads the rules, and must not end an instance that has none.
	signal.Ignore(syscall.SIGHUP)
	service := shovel.New(cfg, log)
	if cfg.Listen == "" {
		return service.Run(c.Context)
	}

	listener, err := dashboard.Listen(cfg.Listen)
	if err != nil {
		return err
	}
	log.Info("listening", "address", listener.Addr().String())
	// Health checks are answered until the service has finished stopping.
	serving, stopServing := context.WithCancel(context.WithoutCancel(c.Context))
	group, running := errgroup.WithContext(c.Context)
	group.Go(func() error { return dashboard.Serve(serving, listener, cfg, service.Totals, log) })
	group.Go(func() error {
		defer stopServing()
		return service.Run(running)
	})
	return group.Wait()
}
