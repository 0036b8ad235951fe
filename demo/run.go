package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// patience is how long to wait for what should take a moment.
const patience = 10 * time.Second

// Options say how to run a demo.
type Options struct {
	// Keep leaves the queues and exchanges, for Remove.
	Keep bool
	// Live goes on with the demo's traffic until the context ends.
	Live bool
	Out  io.Writer
	// Log is for the demo's own sidecar, if it needs one.
	Log *slog.Logger
}

// run is one showing of a demo.
type run struct {
	Options
	*stage
	page
	// ctx ends at an interruption. Tidying up does not depend on it.
	ctx context.Context
	cfg config.Config
	// publisher is a connection apart, so that a resource alarm cannot block the tidying up.
	publisher *wire.Conn
	sidecar   *sidecar
}

// Run shows a demo, and returns an error if its outcome is wrong. However it
// ends, it removes what it made, unless told to keep it.
func Run(ctx context.Context, cfg config.Config, d Demo, options Options) (err error) {
	r := &run{Options: options, page: page{options.Out}, ctx: ctx, cfg: cfg}
	if r.stage, err = openStage(ctx, cfg, d, newRunID()); err != nil {
		return err
	}
	defer r.conn.Close()
	if err := mgmt.NewClient(cfg).Check(ctx); err != nil {
		return err
	}
	if r.publisher, err = wire.Dial(ctx, cfg, "demo publisher"); err != nil {
		return err
	}
	defer r.publisher.Close()

	r.line("Demo %s: %s", d.Name, d.story)
	r.line("")
	r.field("Broker", "RabbitMQ %s at %s", r.version(), cfg.Nodes[r.conn.Node])
	r.field("Names", "%s, shown below without the prefix", r.name("*"))
	defer func() {
		untidy := r.tidy()
		if untidy != nil && ctx.Err() != nil {
			err = nil // or the interruption would be reported in its place
		}
		err = errors.Join(err, untidy)
	}()
	if err := r.declare(); err != nil {
		return err
	}
	if err := r.findSidecar(); err != nil {
		return err
	}
	for i, a := range d.acts {
		if err := r.perform(i+1, a); err != nil {
			return err
		}
	}
	if r.Live {
		return r.goLive()
	}
	return nil
}

func (r *run) perform(number int, a act) error {
	r.heading(fmt.Sprintf("%d. %s", number, a.title))
	r.paragraph(a.intro)
	r.paragraph(draw(r.demo, a))
	r.paragraph(manifest(r.demo, a))
	if a.usesSidecar() {
		if err := r.sidecar.awaitReleasing(r.ctx); err != nil {
			return err
		}
	}
	if err := r.rebind(a.branches, r.sidecar.names.Exchange); err != nil {
		return err
	}
	t, err := r.play(a)
	if err != nil {
		return err
	}
	if a.timeline {
		r.paragraph(timeline(t))
	} else {
		r.paragraph(table(t))
	}
	if err := r.verdicts(check(t)); err != nil {
		return err
	}
	r.paragraph(a.lesson)
	return nil
}

func (r *run) tidy() error {
	if r.sidecar != nil {
		r.sidecar.stop()
	}
	if len(r.made) == 0 {
		return nil
	}
	r.line("")
	removal := "rabbit-qps demo --remove " + r.id
	if r.Keep {
		r.line("Kept for the management UI at %s: search its queues and exchanges for %s.", r.cfg.Management[0].URL, r.id)
		r.line("To remove them: %s", removal)
		return nil
	}
	if err := r.strike(r.sidecar != nil && r.sidecar.own()); err != nil {
		return fmt.Errorf("%w; to remove what is left, run %s", err, removal)
	}
	r.line("Removed all that the demo made.")
	return nil
}
