package wire

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
)

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// AsPermanent marks an error that retrying cannot mend. Its text should be one
// line that names the cause and the remedy. Nil stays nil.
func AsPermanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Permanent reports whether err is, or wraps, an error that retrying cannot mend.
func Permanent(err error) bool {
	return errors.As(err, new(permanentError))
}

// RefusedWith reports whether the broker answered with the given error code.
func RefusedWith(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

// AllFailed sums up, in one line, the failures of every node of a cluster. It is
// permanent only if all are, since a node that is down may be right when it is back.
func AllFailed(failures []error) error {
	if len(failures) == 1 || !slices.ContainsFunc(failures, func(err error) bool { return !Permanent(err) }) {
		return failures[0]
	}
	texts := make([]string, len(failures))
	for i, err := range failures {
		texts[i] = err.Error()
	}
	return errors.New(strings.Join(texts, "; "))
}

// ExplainTLS returns a permanent error if err is a fault in the TLS settings
// for peer, and otherwise nil.
func ExplainTLS(peer string, err error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return permanentf("the certificate of %s is not trusted (%w): give its authority with --ca-file, and use a host name that it lists", peer, untrusted.Err)
	}
	if errors.As(err, new(tls.RecordHeaderError)) || errors.Is(err, http.ErrSchemeMismatch) {
		return permanentf("%s does not speak TLS: use its TLS port, or a URL without TLS", peer)
	}
	// crypto/tls has no exported type for the alerts that it receives.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" && !strings.Contains(alert.Error(), "internal error") {
		return permanentf("%s refused the TLS handshake (%w): give a client certificate that it trusts with --cert-file and --key-file", peer, alert.Err)
	}
	return nil
}

// explain words the failure of a dial.
func explain(node config.Node, err error) error {
	peer := "RabbitMQ at " + node.Address
	if tlsErr := ExplainTLS(peer, err); tlsErr != nil {
		return tlsErr
	}
	if errors.Is(err, errNotAMQP) {
		return permanentf("%s does not answer in AMQP: point --connection at the AMQP port, usually 5672, or 5671 with amqps://", node)
	}
	if errors.Is(err, amqp.ErrSASL) {
		return permanentf("%s does not offer the %s login: add it to the broker's auth_mechanisms, or change auth_mechanism in --connection", peer, node.Mechanism)
	}
	refusal, ok := errors.AsType[*amqp.Error](err)
	if !ok || !refusal.Server {
		return fmt.Errorf("cannot reach %s (%w): check that it is running, and --connection", peer, err)
	}
	// A full connection limit has the code of a missing vhost, and passes by itself.
	notAllowed := refusal.Code == amqp.NotAllowed
	switch {
	case refusal.Code == amqp.AccessRefused && node.Mechanism == config.External:
		return permanentf("%s refused the client certificate as a login: add a user with the name in --cert-file", peer)
	case refusal.Code == amqp.AccessRefused:
		return permanentf("%s refused the login of user %q: check the user and password in --connection or --password-file (guest works only from the broker's own host)", peer, node.User)
	case notAllowed && strings.HasSuffix(refusal.Reason, " not found"):
		return permanentf("%s has no vhost %q: create it with rabbitmqctl add_vhost, or correct the path of --connection", peer, node.Vhost)
	case notAllowed && strings.HasPrefix(refusal.Reason, "NOT_ALLOWED - access to vhost") && strings.HasSuffix(refusal.Reason, "'"):
		return permanentf("%s gives user %q no access to vhost %q: check that it exists, and grant permission with rabbitmqctl set_permissions", peer, node.User, node.Vhost)
	default:
		return fmt.Errorf("%s refused the connection: %w", peer, err)
	}
}

func permanentf(format string, args ...any) error {
	return AsPermanent(fmt.Errorf(format, args...))
}

// Missing reports whether the broker answered that a queue does not exist. It
// uses the same code for a classic queue whose node is down.
func Missing(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == amqp.NotFound && strings.HasPrefix(refusal.Reason, "NOT_FOUND - no queue")
}
