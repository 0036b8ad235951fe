package admin

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const confirmTimeout = 30 * time.Second

// Progress is how far a pass over the dead letters has come.
type Progress struct {
	// Total is the length of the dead queue when the pass began.
	Total int `json:"total"`
	Read  int `json:"read"`
	// Done counts the letters listed, replayed or purged.
	Done int `json:"done"`
}

// DeadPass is a pass over the letters that are dead when it begins. Those that
// it does not remove stay, in order.
type DeadPass struct {
	DeadFilter
	// Limit is the most letters to act on; 0 is all.
	Limit int `json:"limit,omitempty"`
	// Report, if set, is called now and then.
	Report func(Progress) `json:"-"`
}

// Check says what is wrong with a pass, as an ErrInvalid.
func (p DeadPass) Check() error {
	return Request{Key: p.Key, Limit: p.Limit}.Check(VerbStatus)
}

// ListDead shows matching dead letters, oldest first.
func (c *Client) ListDead(ctx context.Context, pass DeadPass, show func(Message) error) (Progress, error) {
	return c.withDead(ctx, pass, "dead list", func(d deadCommand) (Progress, error) {
		return d.walk(ctx, action{apply: func(l letter) error { return show(l.describe()) }})
	})
}

// ReplayDead hands matching dead letters back to the owner. A letter leaves the
// dead queue only after the broker has confirmed its copy.
func (c *Client) ReplayDead(ctx context.Context, pass DeadPass) (Progress, error) {
	return c.withDead(ctx, pass, "dead replay", func(d deadCommand) (Progress, error) {
		sender, err := d.sender(ctx, c.names.Admin, mgmt.ReplayKey)
		if err != nil {
			return Progress{}, err
		}
		return d.walk(ctx, action{
			apply: func(l letter) error {
				ctx, cancel := settling()
				defer cancel()
				return sender.Send(ctx, mgmt.ReplayKey, l.copy())
			},
			commit: func() error {
				ctx, cancel := settling()
				defer cancel()
				return sender.Flush(ctx)
			},
		})
	})
}

// PurgeDead discards matching dead letters.
func (c *Client) PurgeDead(ctx context.Context, pass DeadPass) (Progress, error) {
	return c.withDead(ctx, pass, "dead purge", func(d deadCommand) (Progress, error) {
		if pass.DeadFilter == (DeadFilter{}) && pass.Limit == 0 {
			purged, err := d.reader.ch.QueuePurge(c.names.Dead, false)
			return Progress{Total: purged, Read: purged, Done: purged}, err
		}
		return d.walk(ctx, action{apply: func(letter) error { return nil }, commit: func() error { return nil }})
	})
}

// settling bounds a wait for confirms. An interruption does not end it, or the
// letters would be both copied and left.
func settling() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), confirmTimeout, errNoConfirm)
}

// deadCommand has the connections of one pass. Their end frees the lock and returns
// the letters, however the pass ends.
type deadCommand struct {
	*Client
	pass   DeadPass
	reader *deadReader
	// publishing opens a second connection, once, since an alarm blocks one that publishes, acks and all.
	publishing func() (*link, error)
}

func (c *Client) withDead(ctx context.Context, pass DeadPass, name string, do func(deadCommand) (Progress, error)) (Progress, error) {
	if err := pass.Check(); err != nil {
		return Progress{}, err
	}
	reading, err := dial(ctx, c.cfg)
	if err != nil {
		return Progress{}, err
	}
	defer reading.close()
	var opened *link
	publishing := sync.OnceValues(func() (_ *link, err error) {
		opened, err = dial(context.WithoutCancel(ctx), c.cfg)
		return opened, err
	})
	defer func() {
		if opened != nil {
			opened.close()
		}
	}()
	reader, err := openDeadReader(ctx, reading.conn, c.names.Dead)
	if err != nil {
		return Progress{}, explain(err, name)
	}
	progress, err := do(deadCommand{c, pass, reader, publishing})
	// This is all that the broker says of a quorum queue with no leader.
	if wire.RefusedWith(err, amqp.InternalError) {
		err = fmt.Errorf("%w (%w)", errDeadSilent, err)
	}
	return progress, explain(err, name)
}

func (d deadCommand) walk(ctx context.Context, act action) (Progress, error) {
	// What cannot be found out is not safe.
	safe, _ := d.management.RequeueIsSafe(ctx, d.names.Dead)
	if ctx.Err() != nil {
		return Progress{}, context.Cause(ctx)
	}
	w := walk{reader: d.reader, pass: d.pass, act: act, requeueSafe: safe, back: sync.OnceValues(d.openBack)}
	err := w.run(ctx)
	return w.progress, err
}

func (d deadCommand) sender(ctx context.Context, exchange, routingKey string) (*Sender, error) {
	l, err := d.publishing()
	if err != nil {
		return nil, err
	}
	if err := l.tryPublish(ctx, exchange, routingKey); err != nil {
		return nil, err
	}
	return newSender(l, exchange)
}

// openBack opens a way to the back of the dead queue, through an exchange of the same
// name. Permission to use the default exchange would lead to every other queue too.
func (d deadCommand) openBack() (*Sender, error) {
	ctx, cancel := settling()
	defer cancel()
	name := d.names.Dead
	l, err := d.publishing()
	if err != nil {
		return nil, err
	}
	err = l.run(ctx, func() error {
		ch, err := l.conn.Channel()
		if err != nil {
			return err
		}
		if _, err := d.reader.inspect(ch); err != nil {
			return err
		}
		if err := ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(name, "", name, false, nil)
	})
	if wire.RefusedWith(err, amqp.AccessRefused) {
		return nil, fmt.Errorf("%w: this command puts back the dead letters that it reads past, which needs configure, write and read on %s: "+
			"grant them with rabbitmqctl set_permissions", ErrForbidden, name)
	}
	if err != nil {
		return nil, err
	}
	return d.sender(ctx, name, "")
}
