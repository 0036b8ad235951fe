package wire

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
)

// login asks the broker to say so when it refuses a password. Otherwise it just
// hangs up, which cannot be told from a broker that is going down.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func newLogin(node config.Node, properties amqp.Table) login {
	user, password := node.User, string(node.Password)
	switch node.Mechanism {
	case config.External:
		return login{&amqp.ExternalAuth{}, properties}
	case config.AMQPlain:
		return login{&amqp.AMQPlainAuth{Username: user, Password: password}, properties}
	default:
		return login{&amqp.PlainAuth{Username: user, Password: password}, properties}
	}
}

// Response is the only call between the library replacing our capabilities
// with its own and sending them.
func (l login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
