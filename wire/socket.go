package wire

import (
	"errors"
	"net"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// socket is what the client library takes for the network.
type socket struct {
	// Conn is the TCP connection, beneath any TLS. It lends its addresses and deadlines.
	net.Conn
	guard   *guard
	outbox  *outbox
	readErr atomic.Pointer[error]
}

func newSocket(tcp, stream net.Conn) *socket {
	if tcp, ok := tcp.(*net.TCPConn); ok {
		// Or the kernel would go on sending after a close, and a partition that
		// heals would deliver the releases of an owner that has since been replaced.
		_ = tcp.SetLinger(0)
	}
	return &socket{Conn: tcp, guard: newGuard(stream), outbox: newOutbox(stream)}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.guard.Read(p)
	if err != nil {
		s.readErr.CompareAndSwap(nil, new(err))
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) { return s.outbox.Write(p) }

// Close need not flush: the library calls it once the broker has answered a
// polite close, or when the connection is beyond saving.
func (s *socket) Close() error {
	s.abort()
	return nil
}

func (s *socket) abort() {
	s.outbox.stop(net.ErrClosed)
	_ = s.Conn.Close()
}

// causeOf returns why a handshake failed. When the network fails the library
// guesses at a wrong password or vhost, or keeps only the error's text.
func (s *socket) causeOf(handshakeErr error) error {
	if refusal, ok := errors.AsType[*amqp.Error](handshakeErr); ok && refusal.Server {
		return handshakeErr
	}
	if readErr := s.readErr.Load(); readErr != nil {
		return *readErr
	}
	return handshakeErr
}
