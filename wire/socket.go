package wire

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// socket is what the client library takes for the network. It is no net.Conn,
// or the library would wake a goroutine at every frame to move the deadline.
type socket struct {
	// tcp is beneath any TLS.
	tcp     net.Conn
	guard   *guard
	filter  *filter
	outbox  *outbox
	readErr atomic.Pointer[error]
	// patience is how long the broker may be silent; 0 for ever.
	patience atomic.Int64
	// beforeRead may block.
	beforeRead atomic.Pointer[func()]
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func newSocket(tcp *net.TCPConn, stream net.Conn) *socket {
	// Or the kernel would go on sending after a close, and a partition that
	// heals would deliver the releases of an owner that has since been replaced.
	_ = tcp.SetLinger(0)
	s := &socket{tcp: tcp, outbox: newOutbox(stream)}
	s.filter = newFilter(s.outbox)
	s.guard = newGuard(readerFunc(func(p []byte) (int, error) {
		if wait := s.beforeRead.Load(); wait != nil {
			(*wait)()
		}
		s.renewDeadline()
		return stream.Read(p)
	}))
	return s
}

// expectHeartbeats allows three missed ones. The broker sends two in each negotiated interval.
func (s *socket) expectHeartbeats(interval time.Duration) {
	s.patience.Store(int64(3 * interval / 2))
	s.renewDeadline()
}

func (s *socket) renewDeadline() {
	if patience := time.Duration(s.patience.Load()); patience > 0 {
		_ = s.tcp.SetReadDeadline(time.Now().Add(patience))
	}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.guard.Read(p)
	if err != nil {
		s.readErr.CompareAndSwap(nil, new(err))
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) { return s.filter.Write(p) }

// Close need not flush: the library calls it once the broker has answered a
// polite close, or when the connection is beyond saving.
func (s *socket) Close() error {
	s.abort()
	return nil
}

func (s *socket) abort() {
	s.outbox.stop(net.ErrClosed)
	_ = s.tcp.Close()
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
