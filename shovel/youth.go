package shovel

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The broker writes down a new quorum queue's name up to a second after making
// it. Killed before then, it comes back with a queue that never answers, and
// without the messages that it had confirmed. So a young queue keeps its mark,
// and what is parked in it is not yet acknowledged where it came from.
const youthLasts = 1500 * time.Millisecond

type youth struct{ parked []*parcel }

// raise begins a new queue's youth, and ends it in time.
func (o *owner) raise(b *backlog) {
	y := &youth{}
	b.youth = y
	o.start("unmarking "+b.name, func() error {
		if !sleep(o.ctx, youthLasts) {
			return nil
		}
		if err := o.backlogs.keeper.unmark(b.name); err != nil {
			return err
		}
		// Another owner may have deleted it on the strength of its mark.
		exists := o.prober.exists(b.name)
		o.post(func() {
			o.inFlight -= len(y.parked)
			if !exists && !b.drained {
				o.fail(fmt.Errorf("parking in %s: %w", b.name, errCancelled))
				return
			}
			b.youth = nil
			for _, p := range y.parked {
				o.letGo(p)
			}
		})
		return nil
	})
}

// letGoParked is letGo for a parcel whose copy b has confirmed.
func (o *owner) letGoParked(p *parcel, b *backlog) {
	if b.youth == nil {
		o.letGo(p)
		return
	}
	o.inFlight++
	p.content = amqp.Publishing{}
	o.scheduler.Freed(&p.Message)
	b.youth.parked = append(b.youth.parked, p)
	// Its consumer should move on, as from any message that waits.
	if !p.waited && p.source != nil {
		p.waited = true
		p.source.waiting++
	}
}
