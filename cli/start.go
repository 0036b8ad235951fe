package cli

import (
	"context"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/dashboard"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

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
	// It reloads the rules, and must not end an instance that has none.
	signal.Ignore(syscall.SIGHUP)
	service := shovel.New(cfg, log)
	go tuneRuntime(c.Context)
	return serve(c.Context, cfg, service, log, service.Run)
}

// serve calls run, which lasts as long as the service, with the service's dashboard beside it.
func serve(ctx context.Context, cfg config.Config, service *shovel.Service, log *slog.Logger, run func(context.Context) error) error {
	if cfg.Listen == "" {
		return run(ctx)
	}

	server, err := dashboard.Listen(cfg.Listen)
	if err != nil {
		return err
	}
	log.Info("listening", "address", server.Addr().String(), "guest_link", server.GuestLink())
	// Health checks are answered until the service has finished stopping.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(serving, cfg, service, log) })
	group.Go(func() error {
		defer stopServing()
		return run(running)
	})
	return group.Wait()
}
