package cli

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

const (
	sidecarName = "sidecar"
	// retryEvery spares the broker's log, which notes each refused login.
	retryEvery = 5 * time.Second
	// mendedAfter is how long an attempt must last to end the problem, so that its metric does not flap.
	mendedAfter = 3 * time.Second
)

// In a broker's pod, a container that exits takes the broker out of its Service.
func sidecarCommand() *cli.Command {
	return &cli.Command{
		Name:        sidecarName,
		Usage:       "start, for a broker's pod: report a fault and keep trying, in place of exiting",
		Description: globalOptionsOnly,
		Action:      func(c *cli.Context) error { return keepTrying(c, nil) },
	}
}

// sidecarDespite turns a sidecar's mistaken command line into one that reports the
// mistake and stays up. For any other command it returns the mistake.
func sidecarDespite(mistake error, app *cli.App, args []string) ([]string, error) {
	if !strings.EqualFold(args[0], sidecarName) {
		return nil, mistake
	}
	app.Command(sidecarName).Action = func(c *cli.Context) error { return keepTrying(c, mistake) }
	return []string{sidecarName}, nil
}

// keepTrying runs the service until it is stopped. With a mistake, it only reports that.
func keepTrying(c *cli.Context, mistake error) error {
	go tuneRuntime(c.Context)
	fault := newStartupFault(c)
	defer fault.freePort()
	for {
		// This also lets go of the handler that the last attempt's rules had.
		signal.Ignore(syscall.SIGHUP)
		err := mistake
		if err == nil {
			err = attempt(c, fault)
		}
		if c.Err() != nil {
			return nil
		}
		fault.raise(err)
		select {
		case <-c.Done():
			return nil
		case <-time.After(retryEvery):
		}
	}
}

// attempt reads the options and their files afresh, and runs a service until it fails or is stopped.
func attempt(c *cli.Context, fault *startupFault) error {
	cfg, log, err := setUp(c)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(c.Context)
	service, ended := shovel.New(cfg, log), make(chan struct{})
	go func() {
		defer close(ended)
		err = service.Run(ctx)
	}()
	defer func() { stop(); <-ended }()
	defer time.AfterFunc(mendedAfter, fault.clear).Stop()
	if fault.holdsPort() {
		select {
		case <-ended:
			return err
		case <-time.After(mendedAfter):
			fault.freePort()
		}
	}
	return serve(ctx, cfg, service, log, func(running context.Context) error {
		defer context.AfterFunc(running, stop)()
		<-ended
		return err
	})
}

// startupFault shows why the service is not running: in the log, and on the
// dashboard's port, since the dashboard cannot run on options that are bad.
type startupFault struct {
	problems *problem.Board
	// listen is empty if there is no usable address.
	listen string
	// server is nil unless a fault stands and the port could be opened.
	server   *http.Server
	listener net.Listener
}

func newStartupFault(c *cli.Context) *startupFault {
	// No --log-level hides the fault, which may be in these very options.
	log, err := config.NewLogger(c.App.ErrWriter, "", c.String("log-format"))
	if err != nil {
		log = slog.New(slog.NewTextHandler(c.App.ErrWriter, nil))
	}
	listen, _ := config.ParseListen(c.String("listen"))
	return &startupFault{problems: problem.NewBoard(log), listen: listen}
}

func (f *startupFault) raise(cause error) {
	f.problems.Raise(problem.Problem{Kind: problem.Startup, Detail: "this instance cannot run, and keeps trying: " + harmless(cause)})
	if f.holdsPort() || f.listen == "" {
		return
	}
	// A port that is taken is logged as the fault once nothing else is wrong.
	if listener, err := net.Listen("tcp", f.listen); err == nil {
		server := &http.Server{Handler: faultHandler(), ReadTimeout: 10 * time.Second}
		f.server, f.listener = server, listener
		go func() { _ = server.Serve(listener) }()
	}
}

func (f *startupFault) holdsPort() bool { return f.server != nil }

// clear lets the same fault be logged again.
func (f *startupFault) clear() { f.problems.Clear(problem.Startup, "") }

func (f *startupFault) freePort() {
	if f.holdsPort() {
		_ = f.server.Close()
		_ = f.listener.Close()
		f.server = nil
	}
}

// faultHandler needs no login, so it leaves the cause, which may name users and files, to the log.
func faultHandler() http.Handler {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels prometheus.Labels) prometheus.Gauge {
		return promauto.With(registry).NewGauge(prometheus.GaugeOpts{Namespace: "rabbit_qps", Name: name, Help: help, ConstLabels: labels})
	}
	gauge("connected", "0 while the instance cannot run.", nil)
	gauge("owner", "0 while the instance cannot run.", nil)
	gauge("problems", "Problems that an operator must mend.", prometheus.Labels{"kind": string(problem.Startup)}).Set(1)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "rabbit-qps cannot run, and keeps trying: its log gives the cause", http.StatusServiceUnavailable)
	})
	return mux
}
