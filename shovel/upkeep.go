package shovel

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/rules"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
)

const (
	healEvery      = 2 * time.Second
	electionTime   = time.Second
	directoryEvery = 5 * time.Second
	listEvery      = time.Minute
)

// upkeep is what the owner asks of the broker now and then, beside its loop. It is safe for concurrent use.
type upkeep struct {
	lease *session.Lease
	// live is nil without a rule file.
	live      *rules.Live
	directory atomic.Pointer[rules.Directory]
	// mark is the journal's latest.
	mark       atomic.Pointer[state.Mark]
	namespaces atomic.Pointer[[]string]
	// namespacesWanted is true once status has shown them since they were listed.
	namespacesWanted atomic.Bool
	listAt           time.Time
	// commands guards listening.
	commands  sync.Mutex
	listening bool
}

func startUpkeep(l *session.Lease, live *rules.Live, namespaces []string, post func(event)) *upkeep {
	u := &upkeep{lease: l, live: live}
	u.mark.Store(&state.Mark{})
	u.namespaces.Store(&namespaces)
	u.every(healEvery, "cannot check rabbit-qps's queues and exchanges", func() error { return u.heal(post) })
	u.every(healEvery, "cannot list the vhost's queues", func() error { return u.list(post) })
	if live != nil {
		u.every(directoryEvery, "cannot list destinations for the rules; the last listing stays", func() error {
			if !live.Current().NeedsDirectory() {
				u.directory.Store(nil)
				return nil
			}
			return u.listDirectory()
		})
	}
	return u
}

func (u *upkeep) every(period time.Duration, failing string, do func() error) {
	l := u.lease
	l.Go(func() {
		for retry := session.NewRetry(l.Log); session.Sleep(l.Open, period); {
			if err := do(); err != nil && !errors.Is(err, session.ErrUncounted) && l.Sound.Err() == nil {
				retry.After(l.Open, failing, err)
			}
		}
	})
}

// heal declares again whatever an operator has deleted, and counts what waits in the fixed queues.
func (u *upkeep) heal(post func(event)) error {
	l, before := u.lease, *u.mark.Load()
	if err := mgmt.Declare(l.Control.Connection, l.Names, l.QueueType, l.Survey.TakenOver()); err != nil {
		return err
	}
	if err := u.takeCommands(post); err != nil {
		return err
	}
	var lengths [3]int
	for i, name := range []string{l.Names.State, l.Names.Dead, l.Names.Ingress} {
		q, err := l.Prober.Inspect(name)
		// A quorum queue that seems purged may only be choosing a leader.
		if name == l.Names.State && q.Messages < before.Records && l.Quorum() && session.Sleep(l.Open, electionTime) {
			q, err = l.Prober.Inspect(name)
		}
		if err != nil {
			return err
		}
		lengths[i] = q.Messages
	}
	post(counted{before, lengths[0], lengths[1], lengths[2]})
	return nil
}

// takeCommands can fail for as long as the vhost is at its limit of queues.
func (u *upkeep) takeCommands(post func(event)) error {
	u.commands.Lock()
	defer u.commands.Unlock()
	if !u.listening {
		if err := listenForCommands(u.lease, post); err != nil {
			return err
		}
		u.listening = true
	}
	return bindCommands(u.lease)
}

// otherNamespaces is as of the last listing, and asks for another.
func (u *upkeep) otherNamespaces() []string {
	u.namespacesWanted.Store(true)
	return *u.namespaces.Load()
}

// list looks for other installations, and for key queues and pages that an earlier owner has left since this one began.
func (u *upkeep) list(post func(event)) error {
	l := u.lease
	// A declaration of the last owner's may end after this one began.
	young := l.Clock.Now().Sub(l.WonAt) < 3*directoryEvery
	if !u.namespacesWanted.Swap(false) && !young && time.Now().Before(u.listAt) {
		return nil
	}
	listing, err := l.API.List(l.Open)
	if err != nil {
		return err
	}
	u.listAt = time.Now().Add(listEvery)
	u.namespaces.Store(&listing.Namespaces)
	for _, q := range listing.KeyQueues {
		if counted, err := l.Prober.Inspect(l.Names.Queue(q)); err == nil && counted.Messages == 0 {
			// It is left while its key has another.
			u.listAt = time.Now().Add(directoryEvery)
			post(foundEmpty{q})
		}
	}
	for tier := range backlog.Tiers {
		if counted, _ := l.Prober.Inspect(l.Names.Queue(backlog.Queue{Tier: tier})); counted.Messages > 0 {
			post(foundPages{tier})
		}
	}
	return nil
}

// rules implements message.Rules. It waits for a first listing, if the rules choose from one.
func (u *upkeep) rules() (*rules.Set, *rules.Directory) {
	if u.live == nil {
		return nil, nil
	}
	set, directory := u.live.Current(), u.directory.Load()
	if directory != nil || !set.NeedsDirectory() {
		return set, directory
	}
	for retry := session.NewRetry(u.lease.Log); directory == nil; directory = u.directory.Load() {
		if err := u.listDirectory(); err != nil && !retry.After(u.lease.Open, "waiting for the management API to list destinations for the rules", err) {
			break
		}
	}
	return set, directory
}

func (u *upkeep) listDirectory() error {
	queues, exchanges, err := u.lease.API.Directory(u.lease.Open)
	if err == nil {
		u.directory.Store(rules.NewDirectory(queues, exchanges))
	}
	return err
}
