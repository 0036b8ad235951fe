// Package dashboard is what --listen serves: health checks and metrics for
// anyone, and a web page with its API for those who have a RabbitMQ account.
package dashboard

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

//go:embed static
var embedded embed.FS

// contentPolicy allows only the page's own files, and makes the browser refuse
// any attempt to turn a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Instance is the process that serves the dashboard. Neither method may wait for the broker.
type Instance interface {
	Totals() admin.Totals
	Problems() []problem.Problem
}

// Server is an open port, on which Serve answers.
type Server struct {
	listener    net.Listener
	guestSecret string
}

// Listen opens the port.
func Listen(address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen a free address on this host", err)
	}
	return &Server{listener: listener, guestSecret: rand.Text()}, nil
}

// Addr is the address that it listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// URL is the page's address for a browser on this host.
func (s *Server) URL() string {
	page := url.URL{Scheme: "http", Host: s.Addr().String(), Path: "/"}
	if address, _ := s.Addr().(*net.TCPAddr); address.IP.IsUnspecified() {
		page.Host = fmt.Sprint("localhost:", address.Port)
	}
	return page.String()
}

// Serve answers until ctx ends, and then returns nil.
func (s *Server) Serve(ctx context.Context, cfg config.Config, instance Instance, log *slog.Logger) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch totals := instance.Totals(); {
		case !totals.Connected:
			http.Error(w, "not connected to the broker", http.StatusServiceUnavailable)
		case totals.Blocked:
			http.Error(w, "blocked by a memory or disk alarm on the broker", http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "ready\n")
		}
	})
	mux.Handle("GET /metrics", metricsHandler(instance))
	mux.Handle("GET /", pageHandler())

	logins := newAPI(cfg, instance, s.guestSecret, log)
	logins.route(mux)
	var expiry sync.WaitGroup
	defer expiry.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	expiry.Go(func() { logins.sessions.expireUntil(ctx) })

	server := &http.Server{
		Handler:        guarded(mux),
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve on %s: %w", s.Addr(), err)
	}
	return nil
}

func pageHandler() http.Handler {
	files, _ := fs.Sub(embedded, "static") // Fails only for a malformed name.
	return http.FileServerFS(files)
}

// guarded keeps other sites from using the dashboard, framing it or reading it.
func guarded(next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
