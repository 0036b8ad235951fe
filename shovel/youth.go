package shovel

import "time"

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
		o.post(func() {
			b.youth = nil
			o.inFlight -= len(y.parked)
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
	b.youth.parked = append(b.youth.parked, p)
	// Its consumer should move on, as from any message that waits.
	if !p.waited && p.source != nil {
		p.waited = true
		p.source.waiting++
	}
}
