package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	maxRequestBytes = 32 << 10
	maxDeadListed   = 200
)

// api passes the page's commands to the broker, as the account that logged in.
type api struct {
	cfg        config.Config
	log        *slog.Logger
	sessions   *sessions
	loginSlots chan struct{}
}

func newAPI(cfg config.Config, log *slog.Logger) *api {
	return &api{
		cfg: cfg, log: log,
		sessions:   newSessions(func(s *session) { s.client.Close() }),
		loginSlots: make(chan struct{}, loginSlots),
	}
}

// route uses POST throughout, because the cross-site guard lets a GET pass.
func (a *api) route(mux *http.ServeMux) {
	mux.HandleFunc("POST /api/login", a.login)
	mux.HandleFunc("POST /api/logout", a.logout)
	mux.Handle("POST /api/session", command(a, func(_ context.Context, s *session, _ struct{}) (identity, error) {
		return a.identify(s), nil
	}))
	for _, verb := range admin.Verbs {
		mux.Handle("POST /api/"+string(verb), command(a, func(ctx context.Context, s *session, request admin.Request) (admin.Reply, error) {
			return s.client.Do(ctx, verb, request)
		}))
	}
	mux.Handle("POST /api/dead-list", command(a, listDead))
	mux.Handle("POST /api/dead-replay", command(a, func(ctx context.Context, s *session, pass admin.DeadPass) (admin.Progress, error) {
		return s.client.ReplayDead(ctx, pass)
	}))
	mux.Handle("POST /api/dead-purge", command(a, func(ctx context.Context, s *session, pass admin.DeadPass) (admin.Progress, error) {
		return s.client.PurgeDead(ctx, pass)
	}))
}

type deadList struct {
	admin.Progress
	Messages []admin.Message `json:"messages"`
}

func listDead(ctx context.Context, s *session, pass admin.DeadPass) (list deadList, err error) {
	if pass.Limit == 0 || pass.Limit > maxDeadListed {
		pass.Limit = maxDeadListed
	}
	list.Messages = []admin.Message{}
	list.Progress, err = s.client.ListDead(ctx, pass, func(m admin.Message) error {
		list.Messages = append(list.Messages, m)
		return nil
	})
	return list, err
}

// command makes a handler that needs a login, and takes and gives JSON.
func command[In, Out any](a *api, run func(context.Context, *session, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := a.sessions.use(token(r), time.Now())
		if s == nil || !admits(r, s.user) {
			fail(w, errLoggedOut)
			return
		}
		in, err := decode[In](w, r)
		if err != nil {
			fail(w, err)
			return
		}
		out, err := run(r.Context(), s, in)
		if wire.Permanent(err) {
			// The account was removed or changed since its login.
			a.sessions.end(s.token)
			err = errLoggedOut
		}
		if err != nil {
			fail(w, err)
			return
		}
		respond(w, http.StatusOK, out)
	})
}

// decode refuses unknown fields: a misspelt filter would otherwise purge everything.
func decode[T any](w http.ResponseWriter, r *http.Request) (value T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return value, fmt.Errorf("%w: the body must be a JSON object of up to %d bytes: %w", admin.ErrInvalid, maxRequestBytes, err)
	}
	return value, nil
}

func respond[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Fails only if the browser has gone.
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, admin.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, errLoggedOut), errors.Is(err, errBadLogin), errors.Is(err, errRemoteGuest):
		status = http.StatusUnauthorized
	case errors.Is(err, admin.ErrForbidden):
		status = http.StatusForbidden
	case errors.Is(err, admin.ErrBusy):
		status = http.StatusConflict
	}
	respond(w, status, admin.Reply{Error: err.Error()})
}
