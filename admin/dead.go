package admin

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// settleTimeout is how long an interrupted replay waits for the confirms that
// it is owed, so that those letters are not replayed twice.
const settleTimeout = 5 * time.Second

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
	return c.withDead(ctx, pass, "dead list", func(r *deadReader) (Progress, error) {
		return r.walk(ctx, pass, action{apply: func(l letter) error { return show(l.describe()) }})
	})
}

// ReplayDead hands matching dead letters back to the owner. A letter leaves the
// dead queue only after the broker has confirmed its copy.
func (c *Client) ReplayDead(ctx context.Context, pass DeadPass) (Progress, error) {
	settling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(settleTimeout, cancel) })()

	return c.withDead(ctx, pass, "dead replay", func(r *deadReader) (Progress, error) {
		// An alarm blocks a connection that publishes, acks and all, so this has its own.
		l, err := dial(ctx, c.cfg)
		if err != nil {
			return Progress{}, err
		}
		defer l.close()
		sender, err := newSender(l, c.names.Admin)
		if err != nil {
			return Progress{}, err
		}
		return r.walk(ctx, pass, action{
			apply:  func(l letter) error { return sender.Send(settling, mgmt.ReplayKey, l.forReplay()) },
			commit: func() error { return sender.Flush(settling) },
		})
	})
}

// PurgeDead discards matching dead letters.
func (c *Client) PurgeDead(ctx context.Context, pass DeadPass) (Progress, error) {
	return c.withDead(ctx, pass, "dead purge", func(r *deadReader) (Progress, error) {
		if pass.DeadFilter == (DeadFilter{}) && pass.Limit == 0 {
			purged, err := r.control.QueuePurge(r.queue, false)
			return Progress{Total: purged, Read: purged, Done: purged}, err
		}
		return r.walk(ctx, pass, action{apply: func(letter) error { return nil }, commit: func() error { return nil }})
	})
}

// withDead gives each pass a connection of its own: its end frees the lock and
// returns the letters, however the pass ends.
func (c *Client) withDead(ctx context.Context, pass DeadPass, name string, do func(*deadReader) (Progress, error)) (Progress, error) {
	if err := pass.Check(); err != nil {
		return Progress{}, err
	}
	l, err := dial(ctx, c.cfg)
	if err != nil {
		return Progress{}, err
	}
	defer l.close()
	reader, err := openDeadReader(ctx, l.conn, c.names.Dead)
	if err != nil {
		return Progress{}, explain(err, name)
	}
	progress, err := do(reader)
	// This is all that the broker says of a quorum queue with no leader.
	if wire.RefusedWith(err, amqp.InternalError) {
		err = fmt.Errorf("%w (%w)", errDeadSilent, err)
	}
	return progress, explain(err, name)
}
