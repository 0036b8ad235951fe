// Package migrate empties and deletes the queues of earlier programs: those of
// format 1, in which each waiting message was a broker message, and those of the
// Node original. Their messages arrive as if they were the front of ingress, so
// an import that is cut short goes on with the next owner.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	// sortBytes bounds the requeued messages that are put back in order at once.
	sortBytes = 8 << 20
	pollEvery = 20 * time.Millisecond
)

// kinds are those of format 1's queues. What a key has in one is older than what it has in a later one.
var kinds = []string{"line", "stack", "lock-overflow", "shared-overflow", "anteroom", "delay"}

var errOriginalRunning = errors.New("rabbit-qps-exchange is still reading qps_unknown_queue: stop it")

// Needed reports whether a listing has any queue to import.
func Needed(listing mgmt.Listing) bool {
	return len(listing.FormatOne)+len(listing.Legacy) > 0 || listing.LegacyUnknown
}

// DisplaceOriginal sends new messages to ingress, if the Node original has left
// its queues bound. It returns a listing that has all of those.
func DisplaceOriginal(ctx context.Context, s *session.Session, listing mgmt.Listing) (mgmt.Listing, error) {
	if len(listing.Legacy) == 0 && !listing.LegacyUnknown {
		return listing, nil
	}
	for retry := session.NewRetry(s.Log); listing.LegacyUnknown; {
		q, err := s.Prober.Inspect(s.Names.LegacyUnknown)
		if err != nil {
			return listing, err
		}
		if q.Consumers == 0 {
			break
		}
		if !retry.After(ctx, "waiting to take over", errOriginalRunning) {
			return listing, ctx.Err()
		}
	}
	// It may have made more queues since the last listing.
	listing, err := s.API.List(ctx)
	if err != nil {
		return listing, err
	}
	s.Log.Info("taking over from rabbit-qps-exchange", "key_queues", len(listing.Legacy))
	return listing, s.API.TakeOver(ctx, s.Control.Connection, listing)
}

// Import is one owner's reading of those queues.
type Import struct {
	Session *session.Lease
	Reader  *message.Reader
	Channel *consume.Channel
	// PurgedAt is when each key's messages in overflow queues were purged.
	PurgedAt map[string]qps.Time
	// Take is given each message, or nil for one to drop. It must have the tag reported Done on Channel.
	Take func(m *message.Message, tag uint64)
}

// Run returns once every message has been acknowledged. The queues are deleted afterwards.
func (im Import) Run(listing mgmt.Listing) error {
	s := im.Session
	marks, err := im.marks(listing)
	if err != nil {
		return err
	}
	queues := slices.Clone(listing.FormatOne)
	slices.SortFunc(queues, func(a, b mgmt.FormatOneQueue) int {
		return cmp.Or(
			slices.Index(kinds, a.Arguments["qps-kind"])-slices.Index(kinds, b.Arguments["qps-kind"]),
			number(b, "qps-priority")-number(a, "qps-priority"), number(a, "qps-index")-number(b, "qps-index"))
	})
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
		// A marked queue that counts as empty may be half made, and would never answer.
		if slices.Contains(marks, s.Names.Mark(q.Name)) {
			if counted, _ := s.Prober.Inspect(q.Name); counted.Messages == 0 {
				continue
			}
		}
		if err := im.drainFormatOne(q); err != nil {
			return err
		}
	}
	originals := slices.Clone(listing.Legacy)
	if listing.LegacyUnknown {
		originals = append(originals, s.Names.LegacyUnknown)
	}
	for _, name := range originals {
		if err := im.Channel.Drain(name, func(d *amqp.Delivery) { im.Take(im.Reader.Published(d), d.DeliveryTag) }); err != nil {
			return err
		}
	}
	for im.Channel.Unacked() > 0 && session.Sleep(s.Open, pollEvery) {
	}
	if s.Open.Err() == nil {
		s.Start("deleting the queues of an earlier release", func() error { return im.delete(append(names, originals...), marks) })
	}
	return s.Open.Err()
}

func number(q mgmt.FormatOneQueue, argument string) int {
	n, _ := strconv.Atoi(q.Arguments[argument])
	return n
}

func (im Import) marks(listing mgmt.Listing) ([]string, error) {
	if len(listing.FormatOne) == 0 || !im.Session.Quorum() {
		return nil, nil
	}
	return im.Session.API.Marks(im.Session.Open)
}

func (im Import) drainFormatOne(q mgmt.FormatOneQueue) error {
	type parked struct {
		*message.Message
		place int64
		tag   uint64
	}
	// A quorum queue does not requeue in order.
	var requeued []parked
	bytes, kind, step := 0, q.Arguments["qps-kind"], im.Session.Clock.Step()
	flush := func() {
		slices.SortStableFunc(requeued, func(a, b parked) int { return cmp.Compare(a.place, b.place) })
		for _, p := range requeued {
			im.Take(p.Message, p.tag)
		}
		requeued, bytes = nil, 0
	}
	defer flush()
	return im.Channel.Drain(q.Name, func(d *amqp.Delivery) {
		m, e := im.Reader.Unsealed(d)
		r := m.Request()
		if r.Joined = e.At.Add(-step); e.Expires != 0 {
			r.Expires = e.Expires.Add(-step)
		}
		if kind != "delay" {
			r.Delay = 0
		}
		if (strings.HasSuffix(kind, "overflow") || kind == "anteroom") && m.Fault == "" && r.Joined <= im.PurgedAt[r.Key] {
			m = nil
		}
		if requeued, bytes = append(requeued, parked{m, e.Place, d.DeliveryTag}), bytes+max(r.Bytes, 2*len(d.Body), 2<<10); !d.Redelivered || bytes > sortBytes {
			flush()
		}
	})
}

var errNotEmpty = errors.New("a message has come into it")

// delete waits for each queue to be counted with no consumer. A quorum queue has one until it has taken our acknowledgements.
func (im Import) delete(queues, marks []string) error {
	s := im.Session
	for _, name := range queues {
		q, err := s.Prober.Inspect(name)
		for (q.Consumers > 0 || errors.Is(err, session.ErrUncounted) || !s.Held()) && session.Sleep(s.Open, 100*time.Millisecond) {
			q, err = s.Prober.Inspect(name)
		}
		switch {
		case s.Open.Err() != nil:
			return nil
		case wire.Missing(err):
		case q.Messages > 0:
			return errNotEmpty
		case err != nil:
			return err
		default:
			if err := s.Prober.Delete(name); err != nil {
				return err
			}
		}
	}
	for _, mark := range marks {
		if err := s.Prober.With(func(ch *amqp.Channel) error { return ch.ExchangeDelete(mark, false, false) }); err != nil {
			return err
		}
	}
	return nil
}
