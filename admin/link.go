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
	conn *wire.Conn
	// flow is replaced when an alarm clears.
	flow atomic.Pointer[context.Context]
}

func dial(ctx context.Context, cfg config.Config) (*link, error) {
	conn, err := wire.Dial(ctx, cfg, "admin")
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn}
	go l.watch(conn.NotifyBlocked(make(chan amqp.Blocking, 1)), l.resume())
	return l, nil
}

func (l *link) watch(changes <-chan amqp.Blocking, block context.CancelCauseFunc) {
	for change := range changes {
		if change.Active {
			block(AlarmError{Text(change.Reason)})
		} else if l.flowing().Err() != nil {
			block = l.resume()
		}
	}
}

func (l *link) resume() (block context.CancelCauseFunc) {
	flow, block := context.WithCancelCause(context.Background())
	l.flow.Store(&flow)
	return block
}

// flowing ends, with an AlarmError as its cause, when the connection is blocked.
func (l *link) flowing() context.Context { return *l.flow.Load() }

// run waits for do unless ctx ends or the connection is blocked. The library's
// calls take no context, and hang on a blocked connection.
func (l *link) run(ctx context.Context, do func() error) error {
	flow := l.flowing()
	if flow.Err() != nil {
		return context.Cause(flow)
	}
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-flow.Done():
		return context.Cause(flow)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// tryPublish finds out whether a publish would meet a refusal or an alarm. It
// rolls its own back, since one that is blocked takes effect when the alarm clears.
func (l *link) tryPublish(ctx context.Context, exchange, routingKey string) error {
	return l.run(ctx, func() error {
		ch, err := l.conn.Channel()
		if err != nil {
			return err
		}
		defer func() { _ = ch.Close() }()
		whyClosed := watchClose(ch)
		if ch.Tx() != nil || ch.Publish(exchange, routingKey, false, false, amqp.Publishing{Body: []byte("{}")}) != nil || ch.TxRollback() != nil {
			return whyClosed()
		}
		return nil
	})
}

func (l *link) close() { _ = l.conn.Close() }
