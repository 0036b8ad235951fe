package shovel

import (
	"cmp"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// puller reads backlog queues on one channel, one pull at a time.
type puller struct {
	o     *owner
	inbox *mailbox[pullJob]
	inlet inlet
}

type pullJob struct {
	qps.Pull
	queue string
	// first is true for this owner's first pull from the queue.
	first bool
}

func newPuller(o *owner) *puller {
	p := &puller{o: o, inbox: newMailbox[pullJob]()}
	o.start("reading a backlog", p.run)
	return p
}

func (p *puller) run() (err error) {
	if p.inlet.ch, err = p.o.channel(p.o.consume); err != nil {
		return err
	}
	for {
		select {
		case <-p.o.ctx.Done():
			return nil
		case <-p.inbox.ready:
		}
		for _, job := range p.inbox.take() {
			if err := p.do(job); err != nil {
				return fmt.Errorf("%s: %w", job.queue, err)
			}
		}
	}
}

func (p *puller) do(job pullJob) error {
	o := p.o
	if err := p.inlet.awaitLength(job.queue, job.Expect); err != nil {
		return err
	}
	if job.Discard {
		err := p.inlet.purge(job.queue)
		if err == nil {
			o.post(func() { o.scheduler.Pulled(job.From, nil, 0) })
		}
		return err
	}
	var parcels []*parcel
	// A quorum queue gives back requeued messages first, but in any order.
	requeued := 0
	b := bite{inlet: &p.inlet, queue: job.queue, count: job.Count, bytes: job.Bytes, quorum: o.quorum(), take: func(d *amqp.Delivery) {
		if d.Redelivered && requeued == len(parcels) {
			requeued++
		}
		parcels = append(parcels, o.reader.pulled(d))
	}}
	consumers := map[string]*tally{}
	if o.quorum() {
		b.keep = func(consumer string, messages int) {
			consumers[consumer] = &tally{batch: ackBatch}
			for _, parcel := range parcels[len(parcels)-messages:] {
				parcel.source = consumers[consumer]
			}
		}
	}
	left, err := b.read()
	for o.quorum() && job.first && err == nil && left > 0 && requeued == len(parcels) && b.bytes > 0 {
		b.count = len(parcels)
		left, err = b.read()
	}
	if err != nil {
		return err
	}
	messages := make([]*qps.Message, len(parcels))
	for i, parcel := range parcels {
		parcel.receipts, parcel.scheduled, messages[i] = &p.inlet.receipts, true, &parcel.Message
	}
	o.post(func() {
		for _, parcel := range parcels {
			parcel.open()
		}
		for name, t := range consumers {
			o.freeze(t, func() error { return p.inlet.cancel(name) })
		}
		if o.quorum() {
			slices.SortStableFunc(messages[:requeued], func(a, b *qps.Message) int { return cmp.Compare(parcelOf(a).serial, parcelOf(b).serial) })
		}
		o.scheduler.Pulled(job.From, messages, left)
	})
	return nil
}
