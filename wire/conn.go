// Package wire opens AMQP connections that a broker cannot hang and a message
// cannot kill. Between the client library and the socket (or TLS) it puts an
// outbox, so that no write blocks, a filter, so that nothing is sent on a closed
// channel, and a guard, so that every frame decodes.
package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
)

const closeTimeout = time.Second

// Conn is a connection on which no write blocks. What the broker has not yet
// taken is kept in memory, so callers must bound what they have in flight.
type Conn struct {
	*amqp.Connection
	// Node is the index in Config.Nodes of the node that answered.
	Node   int
	socket *socket
}

// Dial connects to the first node that accepts. The role ends the connection's
// name. The context bounds the dial only, not the life of the connection.
func Dial(ctx context.Context, cfg config.Config, role string) (*Conn, error) {
	var failures []error
	for node := range cfg.Nodes {
		conn, err := DialNode(ctx, cfg, node, role)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		failures = append(failures, err)
	}
	return nil, AllFailed(failures)
}

// DialNode is Dial for one of cfg.Nodes.
func DialNode(ctx context.Context, cfg config.Config, node int, role string) (*Conn, error) {
	target := cfg.Nodes[node]
	limited, cancel := context.WithTimeout(ctx, target.ConnectTimeout)
	defer cancel()
	conn, err := open(limited, target, amqp.Table{
		"connection_name": "rabbit-qps " + role,
		"product":         "rabbit-qps",
		"version":         cfg.Version,
	})
	switch {
	case err == nil:
		conn.Node = node
		return conn, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("connecting to RabbitMQ at %s: %w", target, ctx.Err())
	case limited.Err() != nil:
		return nil, fmt.Errorf("RabbitMQ at %s did not answer in %v: check that it is running, and that --connection names its AMQP port", target, target.ConnectTimeout)
	default:
		return nil, explain(target, err)
	}
}

func open(ctx context.Context, node config.Node, properties amqp.Table) (*Conn, error) {
	dialed, err := new(net.Dialer).DialContext(ctx, "tcp", node.Address)
	if err != nil {
		return nil, err
	}
	tcp, _ := dialed.(*net.TCPConn)
	stream := direct(tcp)
	if node.TLS != nil {
		secure := tls.Client(stream, node.TLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = tcp.Close()
			return nil, err
		}
		stream = secure
	}

	socket := newSocket(tcp, stream)
	detach := context.AfterFunc(ctx, socket.abort)
	// With no frame size of our own we get the broker's, and with no Recovery the library does none.
	connection, err := amqp.Open(socket, amqp.Config{
		SASL:       []amqp.Authentication{newLogin(node, properties)},
		Vhost:      node.Vhost,
		Heartbeat:  node.Heartbeat,
		Properties: properties,
		Locale:     "en_US",
	})
	if !detach() {
		return nil, ctx.Err()
	}
	if err != nil {
		err = socket.causeOf(err)
		socket.abort()
		return nil, err
	}
	socket.guard.setFrameSize(connection.Config.FrameSize)
	socket.expectHeartbeats(connection.Config.Heartbeat)
	return &Conn{Connection: connection, socket: socket}, nil
}

// NeverPublish lets each body be read into memory of its exact size. The library
// would grow it from one frame's, and it splits what it sends by the same setting.
// Call it before opening a channel.
func (c *Conn) NeverPublish() { c.Config.FrameSize = config.LargestMessage }

// Throttle has wait called before each read from the network. While it blocks, the broker keeps what it would send.
func (c *Conn) Throttle(wait func()) { c.socket.beforeRead.Store(&wait) }

// Close sends what is waiting and takes leave of the broker. If that takes more
// than a second it aborts, and says so. Closing twice is no error.
func (c *Conn) Close() error {
	defer c.Abort()
	closed := make(chan error, 1)
	go func() { closed <- c.Connection.Close() }()
	select {
	case err := <-closed:
		if errors.Is(err, amqp.ErrClosed) {
			return nil
		}
		return err
	case <-time.After(closeTimeout):
		return fmt.Errorf("RabbitMQ did not confirm the close in %v", closeTimeout)
	}
}

// Abort closes the socket at once, and drops whatever has not been sent.
func (c *Conn) Abort() { c.socket.abort() }
