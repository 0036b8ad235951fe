package store

import (
	"slices"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// FindKeyQueues squares the key queues that the stored state has in use with
// those that the broker lists. It returns the ones that a new owner must read,
// and the litter, which holds nothing. With no stored state, none is litter.
func (s *Store) FindKeyQueues(inUse []backlog.KeyQueue, listed []backlog.Queue, trusted bool) (found []backlog.KeyQueue, litter []backlog.Queue, err error) {
	candidates := slices.Clone(inUse)
	for _, q := range listed {
		if !slices.ContainsFunc(inUse, func(used backlog.KeyQueue) bool { return used.Queue == q }) {
			// Its pages are of any size, and of no known run, so all are read.
			candidates = append(candidates, backlog.KeyQueue{Queue: q, Largest: 16 << 20})
		}
	}
	for i, q := range candidates {
		switch counted, err := s.session.Prober.Inspect(s.session.Names.Queue(q.Queue)); {
		case wire.Missing(err):
		case i >= len(inUse) && trusted && counted.Messages == 0:
			litter = append(litter, q.Queue)
		case err != nil:
			return nil, nil, err
		case !slices.ContainsFunc(found, func(other backlog.KeyQueue) bool { return other.Key == q.Key }):
			found = append(found, q)
		}
	}
	return found, litter, nil
}
