package publish

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

// proberIdle is how long the prober keeps a channel that it does not use.
const proberIdle = 10 * time.Second

// probeHeaders keep a probe out of a recent-history exchange, which stores as it routes.
var probeHeaders = amqp.Table{"x-recent-history-no-store": true}

// probe asks whether the broker would take a body for an exchange, under each of some routing keys.
type probe struct {
	exchange string
	keys     []string
	body     []byte
}

// prober publishes probes in a transaction and rolls it back. The broker makes
// all its checks at the publish, and would deliver only at a commit.
type prober struct {
	// There is one result for each request, and one request at a time.
	requests chan probe
	results  chan error

	ch     *amqp.Channel
	closed chan *amqp.Error
}

func (p *prober) run(conn *wire.Conn, stopped <-chan struct{}) {
	defer p.close()
	for {
		select {
		case <-stopped:
			return
		case <-time.After(proberIdle):
			p.close()
		case request := <-p.requests:
			p.results <- p.try(conn, request)
		}
	}
}

func (p *prober) close() {
	if p.ch != nil {
		_ = p.ch.Close()
		p.ch = nil
	}
}

func (p *prober) try(conn *wire.Conn, request probe) (err error) {
	if p.ch == nil {
		if p.ch, p.closed, err = openChannel(conn, (*amqp.Channel).Tx); err != nil {
			return err
		}
	}
	for _, key := range request.keys {
		// A failure here fails the rollback too.
		_ = p.ch.Publish(request.exchange, key, false, false, amqp.Publishing{Headers: probeHeaders, Body: request.body})
	}
	if p.ch.TxRollback() == nil {
		return nil
	}
	p.ch = nil
	return closeError(<-p.closed)
}

func openChannel(conn *wire.Conn, selectMode func(*amqp.Channel) error) (*amqp.Channel, chan *amqp.Error, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, nil, err
	}
	return ch, ch.NotifyClose(make(chan *amqp.Error, 1)), selectMode(ch)
}
