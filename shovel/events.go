package shovel

import (
	"fmt"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/publish"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
	"github.com/rabbit-qps/rabbit-qps/shovel/store"
)

// event is something that has happened outside the loop.
type event interface{ isEvent() }

type (
	// answered publishes have their outcomes.
	answered []*outgoing
	// loaded pages have been read, and acked ones acknowledged.
	loaded store.Loaded
	acked  struct{ read *backlog.Read }
	// declared and deleted answer for a key queue.
	declared struct {
		queue backlog.Queue
		err   error
	}
	deleted struct {
		queue          backlog.Queue
		gone, doubtful bool
	}
	// foundEmpty is a key queue that the broker lists and counts as empty.
	foundEmpty struct{ queue backlog.Queue }
	// foundPages is a tier that counts as not empty.
	foundPages struct{ tier int }
	// probed has a destination's length.
	probed struct {
		queue   string
		ready   int
		missing bool
	}
	// counted has the lengths of the fixed queues.
	counted struct {
		before               state.Mark
		state, dead, ingress int
	}
	// compacted follows the removal of superseded state, and imported that of an earlier release's messages.
	compacted struct{}
	imported  struct{}
)

func (answered) isEvent()   {}
func (loaded) isEvent()     {}
func (acked) isEvent()      {}
func (declared) isEvent()   {}
func (deleted) isEvent()    {}
func (foundEmpty) isEvent() {}
func (foundPages) isEvent() {}
func (probed) isEvent()     {}
func (counted) isEvent()    {}
func (compacted) isEvent()  {}
func (imported) isEvent()   {}
func (hold) isEvent()       {}
func (*command) isEvent()   {}

// arrival is a message that has been read. It is apart from the events, since it may have to wait.
type arrival struct {
	// message is nil for one that is only to be acknowledged.
	message *message.Message
	receipt backlog.Receipt
}

// purpose is what a publish is for.
type purpose interface{ isPurpose() }

type (
	pageWrite  struct{ *backlog.Write }
	stateWrite struct{}

	outgoing  = publish.Message[purpose]
	publisher = publish.Publisher[purpose]
)

func (*hop) isPurpose()        {}
func (*deadLetter) isPurpose() {}
func (pageWrite) isPurpose()   {}
func (stateWrite) isPurpose()  {}

func (o *owner) handle(e event) {
	switch e := e.(type) {
	case answered:
		for _, out := range e {
			o.handleOutcome(out)
		}
	case loaded:
		o.backlog.Loaded(e.Read, e.Pages)
	case acked:
		o.backlog.Acked(e.read)
	case declared:
		if o.backlog.Declared(e.queue, e.err == nil); e.err != nil && o.warned.due(o.now, time.Minute) {
			o.lease.Log.Warn("a deep backlog waits in the tiers, as it cannot have a queue of its own", "cause", e.err)
		}
	case deleted:
		o.backlog.Deleted(e.queue, e.gone, e.doubtful)
	case foundEmpty:
		o.backlog.FoundEmpty(e.queue)
	case foundPages:
		o.backlog.FoundPages(e.tier)
	case probed:
		o.deliverer.probed(e.queue, e.missing, o.now)
		o.backlog.Probed(e.queue, e.ready)
	case hold:
		if o.holds = append(o.holds, e.tag); e.length > 0 {
			o.backlog.Steer(e.name, qps.Hold(o.now.Add(e.length)))
		}
	case *command:
		o.operator.take(e, o.now)
	case counted:
		if o.operator.dead, o.operator.unread = e.dead, e.ingress; o.journal.Counted(e.before, e.state) {
			o.lease.Log.Warn("the stored state was purged, and is being written again", "queue", o.lease.Names.State)
			o.compact()
		}
	case compacted:
		o.journal.Removed()
		o.upkeep.mark.Store(new(o.journal.Mark()))
	case imported:
		o.importing = false
	}
}

func (o *owner) handleOutcome(out *outgoing) {
	switch tag := out.Tag.(type) {
	case *hop:
		o.deliverer.answered(out, tag, o.now)
	case *deadLetter:
		switch {
		case !o.deadLetters.answered(out, o.now):
		case tag.flight != nil:
			o.deliverer.settle(tag.flight)
		default:
			o.sources[tag.receipt.Source].Done(tag.receipt.Tag)
		}
	case stateWrite:
		if out.Outcome == publish.Confirmed {
			o.journal.Confirmed()
			o.upkeep.mark.Store(new(o.journal.Mark()))
		} else if !o.shrinkPages(out) {
			o.deadLetters.sendAgain(o.releases, out, o.now)
		}
	case pageWrite:
		unfit := out.Outcome == publish.TooLarge && tag.Lone
		if unfit && o.warned.due(o.now, time.Minute) {
			o.lease.Log.Warn("a waiting message no longer fits the broker: raise its max_message_size", "reason", out.Reason)
		}
		if out.Outcome == publish.Confirmed || out.Outcome == publish.Refused || tag.To.Key != "" || unfit {
			o.backlog.Written(tag.Write, out.Outcome == publish.Confirmed)
		} else if !o.shrinkPages(out) {
			o.lease.Fail(fmt.Errorf("parking in %s: the queue is gone %s", out.To.RoutingKey, out.Reason))
		}
	}
}

// shrinkPages starts again with pages and records that fit, if the broker's max_message_size is too small for one.
func (o *owner) shrinkPages(out *outgoing) bool {
	if out.Outcome != publish.TooLarge {
		return false
	}
	tuning := &o.service.tuning
	tuning.PageBytes = min(tuning.PageBytes, max(o.parks.MaxBody(), o.releases.MaxBody())*3/4)
	o.lease.Fail(fmt.Errorf("%w with smaller pages: %s", errRestart, out.Reason))
	return true
}
