package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const maxRequestBytes = 32 << 10

// api passes the page's commands to the broker, as the account that logged in.
type api struct {
	cfg         config.Config
	instance    Instance
	guestSecret string
	log         *slog.Logger
	sessions    *sessions
	loginSlots  chan struct{}
}

func newAPI(cfg config.Config, instance Instance, guestSecret string, log *slog.Logger) *api {
	return &api{
		cfg: cfg, instance: instance, guestSecret: guestSecret, log: log,
		sessions:   newSessions(func(s *session) { s.client.Close() }),
		loginSlots: make(chan struct{}, loginSlots),
	}
}

// route uses POST throughout, because the cross-site guard lets a GET pass.
func (a *api) route(mux *http.ServeMux) {
	mux.HandleFunc("POST /api/login", a.login)
	mux.HandleFunc("POST /api/logout", a.logout)
	mux.Handle("POST /api/session", command(a, recheckPolling, func(_ context.Context, s *session, _ struct{}) (identity, error) {
		return a.identify(s), nil
	}))
	mux.Handle("POST /api/status", command(a, recheckPolling, a.status))
	for _, verb := range admin.Verbs {
		if verb == admin.VerbStatus {
			continue
		}
		mux.Handle("POST /api/"+string(verb), command(a, recheckAlways, func(ctx context.Context, s *session, request admin.Request) (admin.Reply, error) {
			return s.client.Do(ctx, verb, request)
		}))
	}
	mux.Handle("POST /api/dead-list", command(a, recheckAlways, listDead))
	mux.Handle("POST /api/dead-replay", command(a, recheckAlways, onListed((*admin.Client).ReplayDead)))
	mux.Handle("POST /api/dead-purge", command(a, recheckAlways, onListed((*admin.Client).PurgeDead)))
}

// run carries out a command in a session.
type run[In, Out any] func(context.Context, *session, In) (Out, error)

// command makes a handler that takes and gives JSON. It needs a login that the
// broker has accepted within maxAge.
func command[In, Out any](a *api, maxAge time.Duration, do run[In, Out]) http.Handler {
	answer := func(w http.ResponseWriter, r *http.Request, s *session) (out Out, err error) {
		in, err := decode[In](w, r)
		if err != nil {
			return out, err
		}
		if err := s.account.require(r.Context(), maxAge); err != nil {
			return out, err
		}
		out, err = do(r.Context(), s, in)
		if wire.Permanent(err) {
			// The broker has closed the session's connection, as it does when an account is deleted.
			err = cmp.Or(s.account.require(r.Context(), recheckAlways), err)
		}
		return out, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := a.sessions.use(token(r), time.Now())
		if s == nil {
			fail(w, errLoggedOut)
			return
		}
		out, err := answer(w, r, s)
		if errors.Is(err, errAccountChanged) {
			s.client.Close()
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

type failure struct {
	Error    string            `json:"error"`
	Problems []problem.Problem `json:"problems,omitempty"`
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, admin.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, errLoggedOut), errors.Is(err, errBadLogin), errors.Is(err, errAccountChanged),
		errors.Is(err, errGuestNeedsLink), errors.Is(err, errStaleLink):
		status = http.StatusUnauthorized
	case errors.Is(err, admin.ErrForbidden):
		status = http.StatusForbidden
	case errors.Is(err, admin.ErrBusy), errors.Is(err, errListChanged):
		status = http.StatusConflict
	}
	noStatus, _ := errors.AsType[noStatusError](err)
	respond(w, status, failure{err.Error(), noStatus.problems})
}
