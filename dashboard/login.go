package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// A failed login keeps its slot for a while, which bounds the rate of guessing.
const (
	loginSlots   = 8
	failurePause = time.Second
	maxUserBytes = 255
)

var (
	errLoggedOut = errors.New("you are not logged in: a login ends when it expires, and when its instance restarts")
	errBadLogin  = errors.New("the broker refused the login: check the user name, the password and the account's access to this vhost")
	errNoBroker  = errors.New("the broker cannot be reached")
)

type credentials struct {
	User     string `json:"user"`
	Password string `json:"password"`
	// GuestSecret is from the guest link.
	GuestSecret string `json:"guest_secret"`
}

// identity tells the page who and where it is.
type identity struct {
	User      string `json:"user"`
	Vhost     string `json:"vhost"`
	Namespace string `json:"namespace"`
}

func (a *api) identify(s *session) identity { return identity{s.user, a.cfg.Vhost(), a.cfg.Namespace} }

func (a *api) login(w http.ResponseWriter, r *http.Request) {
	account, err := decode[credentials](w, r)
	if err != nil {
		fail(w, err)
		return
	}
	account.User = strings.TrimSpace(account.User)
	if err := checkGuest(account, a.guestSecret); err != nil {
		fail(w, err)
		return
	}
	// In a PLAIN login a NUL ends the name, which would slip guest past the check above.
	if account.User == "" || len(account.User) > maxUserBytes || strings.ContainsFunc(account.User, unicode.IsControl) {
		fail(w, errBadLogin)
		return
	}
	cfg := a.cfg.As(account.User, account.Password)
	client, err := a.connect(r.Context(), cfg, r.RemoteAddr)
	if err != nil {
		fail(w, err)
		return
	}
	a.sessions.end(token(r))
	s := a.sessions.add(account.User, client, &accountCheck{cfg: cfg, acceptedAt: time.Now()}, time.Now())
	http.SetCookie(w, sessionCookie(r, s.token))
	respond(w, http.StatusOK, a.identify(s))
}

// connect tells a stranger little: not even the broker's address.
func (a *api) connect(ctx context.Context, cfg config.Config, from string) (*admin.Client, error) {
	select {
	case a.loginSlots <- struct{}{}:
		defer func() { <-a.loginSlots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	client, err := admin.Connect(ctx, cfg)
	if err == nil {
		return client, nil
	}
	// The name stays out of the log: people type their password there by mistake.
	if wire.Permanent(err) {
		a.log.Warn("dashboard login refused", "from", from)
		err = errBadLogin
	} else {
		err = errNoBroker
	}
	time.Sleep(failurePause)
	return nil, err
}

func (a *api) logout(w http.ResponseWriter, r *http.Request) {
	a.sessions.end(token(r))
	cookie := sessionCookie(r, "")
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	respond(w, http.StatusOK, struct{}{})
}

// sessionCookie has no Path, so it is sent to the API alone, under whatever
// prefix a proxy gives it.
func sessionCookie(r *http.Request, token string) *http.Cookie {
	return &http.Cookie{
		Name: cookieName(r), Value: token, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// cookieName has the port in it, since browsers share cookies between a host's ports.
func cookieName(r *http.Request) string { return "qps_session_" + (&url.URL{Host: r.Host}).Port() }

func token(r *http.Request) string {
	cookie, err := r.Cookie(cookieName(r))
	if err != nil {
		return ""
	}
	return cookie.Value
}
