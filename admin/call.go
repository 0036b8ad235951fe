package admin

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	directReplyTo = "amq.rabbitmq.reply-to"
	// checkEvery is well under the second for which a failover leaves no owner.
	checkEvery = 250 * time.Millisecond
	// lastAnswerWait lets a stopping owner's answer arrive.
	lastAnswerWait = time.Second
	// zeroCounts in a row show that there is no instance. One would not do, since a busy quorum queue may give a false zero.
	zeroCounts = 5
)

// call uses a channel of its own, so that a refusal closes nobody else's, and
// the only reply that can arrive is its own.
//
// While it waits it sends empty commands that ask for no reply. One that comes
// back unrouted shows that the owner has gone.
func (c *Client) call(ctx context.Context, conn *wire.Conn, verb Verb, request Request) (Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Reply{}, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = ch.Close() }()
	whyClosed := watchClose(ch)
	// With room for every return, so that none holds up the connection.
	returned := ch.NotifyReturn(make(chan amqp.Return, answerTimeout/checkEvery+1))
	replies, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
	if err != nil {
		return Reply{}, err
	}
	err = ch.PublishWithContext(ctx, c.names.Admin, string(verb), true, false, amqp.Publishing{
		ContentType: "application/json",
		ReplyTo:     directReplyTo,
		Expiration:  strconv.FormatInt(answerTimeout.Milliseconds(), 10),
		Body:        body,
	})
	if err != nil {
		return Reply{}, err
	}
	var gone <-chan time.Time
	var answer []byte
	for zeros, tick := 0, time.Tick(checkEvery); ; {
		select {
		case delivery, open := <-replies:
			if !open {
				return Reply{}, whyClosed()
			}
			if answer = append(answer, delivery.Body...); delivery.Type != PartType {
				return decodeReply(answer)
			}
		case back, open := <-returned:
			if !open {
				return Reply{}, whyClosed()
			}
			if back.ReplyTo != "" {
				return Reply{}, ErrNoOwner
			}
			tick, gone = nil, time.After(lastAnswerWait)
		case <-gone:
			return Reply{}, ErrOwnerGone
		case <-tick:
			// A failure closes the channel, which the other cases report.
			_ = ch.Publish(c.names.Admin, string(verb), true, false, amqp.Publishing{Expiration: "0"})
			if zeros++; !c.noInstance(conn) {
				zeros = 0
			} else if zeros == zeroCounts {
				return Reply{}, errNoInstance
			}
		case <-ctx.Done():
			return Reply{}, context.Cause(ctx)
		}
	}
}

// noInstance reports whether the owner queue is seen to have no consumer. Where a policy
// gives the admin exchange an alternate exchange, nothing comes back, and this is the only sign.
func (c *Client) noInstance(conn *wire.Conn) bool {
	if c.cannotCount.Load() {
		return false
	}
	ch, err := conn.Channel()
	if err != nil {
		return false
	}
	defer func() { _ = ch.Close() }()
	queue, err := ch.QueueDeclarePassive(c.names.Owner, true, false, false, false, nil)
	// From RabbitMQ 4.2.6 this needs a permission that operators are not given.
	c.cannotCount.Store(wire.RefusedWith(err, amqp.AccessRefused))
	return err == nil && queue.Consumers == 0
}
