package shovel

import (
	"cmp"
	"fmt"
	"slices"
	"time"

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
	parcels, consumers, left, err := p.read(job)
	if err != nil {
		return err
	}
	messages := make([]*qps.Message, len(parcels))
	for i, parcel := range parcels {
		parcel.receipts, parcel.scheduled, messages[i] = &p.inlet.receipts, true, &parcel.Message
	}
	byTag := slices.SortedFunc(slices.Values(parcels), compareTags)
	o.post(func() {
		for _, parcel := range byTag {
			parcel.open()
		}
		for name, t := range consumers {
			o.freeze(t, func() error { return p.inlet.cancel(name) })
		}
		o.scheduler.Pulled(job.From, messages, left)
	})
	return nil
}

// read gives a pull's messages in order, and the consumers to freeze, by name.
func (p *puller) read(job pullJob) (parcels []*parcel, consumers map[string]*tally, left int, err error) {
	var requeued, fresh []*parcel
	b := bite{inlet: &p.inlet, queue: job.queue, count: job.Count, bytes: job.Bytes, quorum: p.o.quorum(), take: func(d *amqp.Delivery) {
		parcel := p.o.reader.pulled(d)
		if parcels = append(parcels, parcel); d.Redelivered {
			requeued = append(requeued, parcel)
		} else {
			fresh = append(fresh, parcel)
		}
	}}
	if !p.o.quorum() {
		left, err = b.read()
		return parcels, nil, left, err
	}

	consumers = map[string]*tally{}
	b.keep = func(consumer string, messages int) {
		consumers[consumer] = &tally{batch: ackBatch}
		for _, parcel := range parcels[len(parcels)-messages:] {
			parcel.source = consumers[consumer]
		}
	}
	// A quorum queue gives requeued messages first, but in any order, so all of
	// them are read and sorted. A read can also overtake a requeue that was sent before it.
	left, err = b.read()
	for job.first && err == nil && left > 0 && len(fresh) == 0 && b.bytes > 0 {
		b.count = len(parcels)
		left, err = b.read()
	}
	for pause := time.Millisecond; err == nil && len(requeued) < job.Returned && len(fresh) <= 2*job.Count && pause < time.Second; pause *= 2 {
		time.Sleep(pause)
		b.count = job.Returned - len(requeued)
		left, err = b.read()
	}
	slices.SortStableFunc(requeued, func(a, b *parcel) int { return cmp.Compare(a.serial, b.serial) })
	return append(requeued, fresh...), consumers, left, err
}
