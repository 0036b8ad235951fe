// Package store is the broker's side of package backlog: it reads and
// acknowledges pages, and makes, finds and deletes key queues.
package store

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/mailbox"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// A page is a message of this type. A lone page's data is in a header, and its entry's body is the body.
const pageType, loneHeader = "rabbit-qps.page", "qps-page"

// Publishing is the message that stores a page.
func Publishing(w *backlog.Write) amqp.Publishing {
	p := amqp.Publishing{Type: pageType, Body: w.Data}
	if w.Lone {
		p.Headers, p.Body = amqp.Table{loneHeader: w.Data}, w.Body
	}
	if w.Persistent {
		p.DeliveryMode = amqp.Persistent
	}
	return p
}

func pageOf(d *amqp.Delivery) backlog.Page {
	if d.Type != pageType {
		return backlog.Page{}
	}
	if data, lone := d.Headers[loneHeader].([]byte); lone {
		return backlog.Page{Data: data, Body: d.Body, Lone: true}
	}
	return backlog.Page{Data: d.Body}
}

// Loaded answers Read.
type Loaded struct {
	Read  *backlog.Read
	Pages []backlog.Page
}

// Store reads on one channel, one request at a time.
type Store struct {
	session *session.Session
	channel *consume.Channel
	loaded  func(Loaded)
	acked   func(*backlog.Read)
	jobs    *mailbox.Mailbox[job]
	// checking keeps the questions to unreachable queues to one connection.
	checking, declaring sync.Mutex
	// unacked belongs to Run.
	unacked map[*backlog.Read]consume.Batch
}

type job struct {
	read *backlog.Read
	ack  bool
}

// New passes each result to loaded or acked, which must not block.
func New(s *session.Session, loaded func(Loaded), acked func(*backlog.Read)) (*Store, error) {
	ch, err := s.Channel(s.Control)
	return &Store{
		session: s, channel: consume.New(ch, nil), loaded: loaded, acked: acked,
		jobs: mailbox.New[job](), unacked: map[*backlog.Read]consume.Batch{},
	}, err
}

// Read never blocks.
func (s *Store) Read(r *backlog.Read) { s.jobs.Put(job{read: r}) }

// Ack never blocks.
func (s *Store) Ack(r *backlog.Read) { s.jobs.Put(job{r, true}) }

// Run serves until the session is closed or a queue fails.
func (s *Store) Run() error {
	for {
		select {
		case <-s.session.Open.Done():
			return nil
		case <-s.jobs.Ready:
		}
		for _, j := range s.jobs.Take() {
			if err := s.do(j); err != nil {
				return err
			}
		}
	}
}

func (s *Store) do(j job) error {
	if j.ack {
		defer s.acked(j.read)
		defer delete(s.unacked, j.read)
		return s.channel.Ack(s.unacked[j.read])
	}
	name := s.session.Names.Queue(j.read.From)
	batch, err := s.channel.Read(name, j.read.Pages, math.MaxInt)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	pages := make([]backlog.Page, len(batch.Deliveries))
	for i := range batch.Deliveries {
		d := &batch.Deliveries[i]
		pages[i], *d = pageOf(d), amqp.Delivery{DeliveryTag: d.DeliveryTag}
	}
	s.unacked[j.read] = batch
	s.loaded(Loaded{j.read, pages})
	return nil
}

// slowDeletion is a sign that a quorum queue's deletion has waited for a replica that is out of reach.
const slowDeletion = 2 * time.Second

// Delete removes a key queue if no earlier owner is reading it, and reports whether
// that may have missed a replica. It may block.
func (s *Store) Delete(q backlog.Queue, held func() bool) (gone, doubtful bool) {
	name := s.session.Names.Queue(q)
	counted, err := s.session.Prober.Inspect(name)
	if wire.Missing(err) || counted.Consumers > 0 || !held() {
		return wire.Missing(err), false
	}
	began := time.Now()
	err = s.session.Prober.Delete(name)
	return err == nil, err != nil || time.Since(began) >= slowDeletion
}

// Declare makes a key queue. It may block.
func (s *Store) Declare(ctx context.Context, q backlog.Queue) error {
	// Declarations side by side can pass a vhost's limit of queues, and leave no room for the commands queue.
	s.declaring.Lock()
	defer s.declaring.Unlock()
	return s.session.API.DeclareKeyQueue(ctx, q, s.session.QueueType)
}
