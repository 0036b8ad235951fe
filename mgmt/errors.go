package mgmt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const longestRefusal = 4096

var errNotManagement = errors.New("an unexpected answer")

// refusal is an HTTP error. rabbit-hole drops the reason of a 401, which is all
// that tells a wrong password from a missing tag or permission.
type refusal struct {
	status int
	reason string
}

func readRefusal(response *http.Response) error {
	defer func() { _ = response.Body.Close() }()
	var body struct{ Reason string }
	// Proxies answer with pages, which have no reason.
	_ = json.NewDecoder(io.LimitReader(response.Body, longestRefusal)).Decode(&body)
	return refusal{status: response.StatusCode, reason: strings.Join(strings.Fields(body.Reason), " ")}
}

func (r refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.status, r.reason))
}

func hasStatus(err error, status int) bool {
	refused, ok := errors.AsType[refusal](err)
	return ok && refused.status == status
}

// explain words one endpoint's failure.
func (c *Client) explain(target *endpoint, r request, err error) error {
	peer := "the management API at " + target.URL
	if tlsErr := wire.ExplainTLS(peer, err); tlsErr != nil {
		return tlsErr
	}
	refused, answered := errors.AsType[refusal](err)
	switch {
	case refused.status == http.StatusUnauthorized:
		return c.explainUnauthorized(target, r, refused.reason)
	case refused.status == http.StatusNotFound && refused.reason != "" && r.action != logIn:
		return fmt.Errorf("cannot %s: %s does not find it in vhost %q (%w): check that --management and --connection name the same cluster", r.action, peer, c.vhost, err)
	case isConflict(refused.reason):
		return conflict(r.action, refused.reason)
	// A node that is starting or stopping answers 404 for a moment.
	case isForeign(err) && !target.proven.Load():
		return wire.AsPermanent(fmt.Errorf("%s is not RabbitMQ's management API (%w): run rabbitmq-plugins enable rabbitmq_management, and point --management at its port, usually 15672", target.URL, err))
	case answered:
		return fmt.Errorf("cannot %s: %s answered %w", r.action, peer, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("cannot %s: %s did not answer in time: check that it is running, and --management", r.action, peer)
	default:
		return fmt.Errorf("cannot reach %s (%w): if RabbitMQ is running, run rabbitmq-plugins enable rabbitmq_management, and check --management", peer, err)
	}
}

func (c *Client) explainUnauthorized(target *endpoint, r request, reason string) error {
	switch {
	case reason == "Not management user":
		return wire.AsPermanent(fmt.Errorf("user %q may not use the management API at %s: give it the management tag with rabbitmqctl set_user_tags", target.User, target.URL))
	case strings.Contains(reason, "basic auth disabled"):
		return wire.AsPermanent(fmt.Errorf("the management API at %s accepts no password, because management.disable_basic_auth is true: set it to false in rabbitmq.conf", target.URL))
	case strings.Contains(reason, "only log in via localhost"):
		return wire.AsPermanent(fmt.Errorf("the management API at %s accepts user %q only from the broker's own host: give another user in --management", target.URL, target.User))
	case strings.Contains(strings.ToLower(reason), "access"):
		return notPermitted(r.action, reason)
	default:
		return wire.AsPermanent(fmt.Errorf("the management API at %s refused the login of user %q: check the user and password in --management, and that it has the management tag and permissions on vhost %q", target.URL, target.User, c.vhost))
	}
}

// isForeign reports whether the answer came from some other kind of server.
func isForeign(err error) bool {
	return errors.Is(err, errNotManagement) ||
		hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusMethodNotAllowed) ||
		errors.As(err, new(*json.SyntaxError)) || errors.As(err, new(*json.UnmarshalTypeError)) ||
		strings.Contains(err.Error(), "malformed HTTP") // net/http has no type for it
}
