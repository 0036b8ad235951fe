package admin

import (
	"context"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// link is a connection that knows when a resource alarm blocks it. A blocked
// one is kept: the broker would not notice its closing, so they would pile up.
type link struct {
	conn    *wire.Conn
	blocked atomic.Bool
	// block is closed when the connection becomes blocked, and replaced when that ends.
	block atomic.Pointer[chan struct{}]
}

func dial(ctx context.Context, cfg config.Config) (*link, error) {
	conn, err := wire.Dial(ctx, cfg, "admin")
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn}
	l.block.Store(new(make(chan struct{})))
	go l.watch(conn.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return l, nil
}

func (l *link) watch(changes <-chan amqp.Blocking) {
	for change := range changes {
		switch was := l.blocked.Swap(change.Active); {
		case change.Active && !was:
			close(*l.block.Load())
		case was && !change.Active:
			l.block.Store(new(make(chan struct{})))
		}
	}
}

func (l *link) nextBlock() <-chan struct{} { return *l.block.Load() }

func (l *link) close() { _ = l.conn.Close() }
