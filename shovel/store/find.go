package store

import (
	"context"
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const answerTimeout = 2 * time.Second

// FindKeyQueues squares the key queues that the stored state has in use with
// those that the broker lists, and returns the ones that a new owner must read.
func (s *Store) FindKeyQueues(inUse []backlog.KeyQueue, listed []backlog.Queue, trusted bool) (found []backlog.KeyQueue) {
	candidates := slices.Clone(inUse)
	for _, q := range listed {
		if !slices.ContainsFunc(inUse, func(used backlog.KeyQueue) bool { return used.Queue == q }) {
			// Its pages are of any size, and of no known run, so all are read.
			candidates = append(candidates, backlog.KeyQueue{Queue: q, Largest: 16 << 20})
		}
	}
	for i, q := range candidates {
		name := s.session.Names.Queue(q.Queue)
		switch counted, err := s.session.Prober.Inspect(name); {
		case wire.Missing(err):
		case i >= len(inUse) && trusted && counted.Messages == 0:
			// It is litter, and may be half made.
		case !slices.ContainsFunc(found, func(other backlog.KeyQueue) bool { return other.Key == q.Key }):
			q.Unreachable = counted.Messages == 0 && !AnswersEmpty(s.session, name)
			found = append(found, q)
		}
	}
	return found
}

// AwaitReach returns true once a key queue answers again or is gone, and false if the session ends first.
func (s *Store) AwaitReach(q backlog.Queue) bool {
	name := s.session.Names.Queue(q)
	for session.Sleep(s.session.Open, answerTimeout) {
		s.checking.Lock()
		counted, err := s.session.Prober.Inspect(name)
		reached := counted.Messages > 0 || wire.Missing(err) || AnswersEmpty(s.session, name)
		if s.checking.Unlock(); reached {
			return true
		}
	}
	return false
}

// AnswersEmpty asks for a message from a queue that counts as empty, as a quorum queue
// with no leader does. Such a one hangs or closes the connection, so it dials another.
func AnswersEmpty(s *session.Session, queue string) bool {
	ctx, cancel := context.WithTimeout(s.Open, answerTimeout)
	defer cancel()
	conn, err := wire.DialNode(ctx, s.Config, s.Control.Node, "check")
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, conn.Abort)()
	ch, err := conn.Channel()
	if err != nil {
		return false
	}
	_, found, err := ch.Get(queue, false)
	return err == nil && !found && ctx.Err() == nil
}
