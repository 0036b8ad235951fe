package dashboard

import (
	"crypto/subtle"
	"errors"
	"strings"
)

var (
	errGuestNeedsLink = errors.New("guest needs the link that this instance printed as it started: open that, or use another RabbitMQ account")
	errStaleLink      = errors.New("this link is from another instance or an earlier run: open the one that this instance printed as it started")
)

// checkGuest keeps guest, whose password everyone knows, to those who can read
// this process's output. RabbitMQ keeps it to loopback, but beside the broker
// every login that we pass on comes from loopback, and nothing in a request
// shows whether it came through a proxy or a tunnel.
func checkGuest(account credentials, secret string) error {
	switch {
	case !strings.EqualFold(account.User, "guest"):
		return nil
	case account.GuestSecret == "":
		return errGuestNeedsLink
	case subtle.ConstantTimeCompare([]byte(account.GuestSecret), []byte(secret)) != 1:
		return errStaleLink
	}
	return nil
}

// GuestLink is the only way in for guest. Its secret is in the fragment, which
// browsers do not send, so it stays out of a proxy's log.
func (s *Server) GuestLink() string { return s.URL() + "#/guest/" + s.guestSecret }
