package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// The values of Node.Mechanism.
const (
	Plain    = "plain"
	AMQPlain = "amqplain"
	External = "external" // the client certificate is the login
)

const (
	defaultHeartbeat      = 5 * time.Second
	defaultConnectTimeout = 5 * time.Second
	longestVhost          = 255
)

// Node is one broker's AMQP listener.
type Node struct {
	Account
	// Address is host:port.
	Address string
	Vhost   string
	// TLS is nil for amqp://.
	TLS       *tls.Config
	Mechanism string
	// Heartbeat of 0 leaves the choice to the broker.
	Heartbeat time.Duration
	// ConnectTimeout bounds dialling and logging in.
	ConnectTimeout time.Duration
}

// String is the node's address, for messages.
func (n Node) String() string { return n.Address }

func parseNodes(o Options) ([]Node, error) {
	urls := splitURLs(o.Connection)
	if len(urls) == 0 {
		return nil, errors.New("--connection or RABBIT_CONN_STRING is required, such as amqp://localhost")
	}
	fromFiles, err := o.fileAccount()
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(urls))
	for i, text := range urls {
		nodes[i], err = parseNode(text, fromFiles, o.tlsFiles())
		if err == nil && (nodes[i].Vhost != nodes[0].Vhost || nodes[i].User != nodes[0].User) {
			err = errors.New("give every node of the cluster the same user and vhost")
		}
		if err != nil {
			return nil, urlError("--connection", i, len(urls), err)
		}
	}
	return nodes, nil
}

// parseNode follows RabbitMQ's URI specification. It ignores parameters that it
// does not know, as other clients do, and among them frameMax and channelMax:
// anything less than the broker offers would only turn messages away.
func parseNode(text string, fromFiles Account, files tlsFiles) (Node, error) {
	parsed, account, err := parseURL(text, "amqp", "amqps")
	if err != nil {
		return Node{}, err
	}
	node := Node{
		Account: Account{
			User:     cmp.Or(fromFiles.User, account.User, "guest"),
			Password: cmp.Or(fromFiles.Password, account.Password, "guest"),
		},
		Vhost: cmp.Or(strings.TrimPrefix(parsed.Path, "/"), "/"),
	}
	if len(node.Vhost) > longestVhost {
		return Node{}, fmt.Errorf("a vhost's name has at most %d bytes", longestVhost)
	}
	query := parsed.Query()
	if node.Heartbeat, err = durationParameter(query, "heartbeat", time.Second, defaultHeartbeat); err != nil {
		return Node{}, err
	}
	if node.ConnectTimeout, err = durationParameter(query, "connection_timeout", time.Millisecond, 0); err != nil {
		return Node{}, err
	}
	node.ConnectTimeout = cmp.Or(node.ConnectTimeout, defaultConnectTimeout)
	if node.Mechanism, err = oneOf("auth_mechanism", query.Get("auth_mechanism"), Plain, AMQPlain, External); err != nil {
		return Node{}, err
	}

	host, port := cmp.Or(parsed.Hostname(), "localhost"), "5672"
	if parsed.Scheme == "amqps" {
		port = "5671"
		if node.TLS, err = files.orFrom(query).load(); err != nil {
			return Node{}, err
		}
		node.TLS.ServerName = cmp.Or(query.Get("server_name_indication"), host)
	}
	if node.Mechanism == External && (node.TLS == nil || node.TLS.Certificates == nil) {
		return Node{}, errors.New("auth_mechanism=external needs amqps://, --cert-file and --key-file")
	}
	node.Address = net.JoinHostPort(host, cmp.Or(parsed.Port(), port))
	return node, nil
}

func durationParameter(query url.Values, name string, unit, absent time.Duration) (time.Duration, error) {
	text := strings.TrimSpace(query.Get(name))
	if text == "" {
		return absent, nil
	}
	count, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, badValue(name, text, fmt.Sprintf("a whole number up to 65535, in units of %v", unit))
	}
	return time.Duration(count) * unit, nil
}
