package demo

import (
	"context"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// afterglow is how long to watch for a message too many.
const afterglow = 150 * time.Millisecond

// play runs an act's publisher and workers. It leaves none of its messages with the sidecar.
func (r *run) play(a act) (*take, error) {
	out, err := r.openSender(a)
	if err != nil {
		return nil, err
	}
	t := newTake(a)
	crew := r.newCrew(a, func(queue string, d amqp.Delivery) {
		if index, err := strconv.Atoi(d.MessageId); err == nil && index >= 0 && index < len(t.letters) {
			t.arrive(index, queue, time.Now())
		}
	})
	defer crew.dismiss()
	if !a.workersLate {
		if err := crew.start(); err != nil {
			return nil, err
		}
	}
	if a.usesSidecar() {
		defer func() { r.withdraw(t, out.sent) }()
	}
	t.begin()
	for index, l := range t.letters {
		if wait := l.due - time.Since(t.began); r.ctx.Err() != nil || wait > 0 && !sleep(r.ctx, wait) {
			return nil, r.ctx.Err()
		}
		l.sent = time.Since(t.began)
		if err := out.send(l.message, index, l.label); err != nil {
			return nil, err
		}
	}
	if err := out.flush(); err != nil {
		return nil, err
	}
	if a.workersLate {
		r.inspect(t)
		if err := crew.start(); err != nil {
			return nil, err
		}
	}
	r.awaitArrivals(t)
	if !a.workersLate {
		r.inspect(t)
	}
	return t, r.ctx.Err()
}

func (r *run) inspect(t *take) {
	if t.inspect != nil && r.ctx.Err() == nil {
		t.inspect(r, t)
	}
}

// awaitArrivals gives up when nothing has come for a while. The checks then say what is missing.
func (r *run) awaitArrivals(t *take) {
	since := time.Now()
	poll(r.ctx, time.Minute, func() bool {
		complete, last := t.progress()
		return complete >= t.wanted() || min(time.Since(since), time.Since(last)) > patience
	})
	sleep(r.ctx, afterglow)
}

// withdraw purges what still waits, and sees the rest arrive. Otherwise those
// messages would lose their destination, and end among the sidecar's dead letters.
func (r *run) withdraw(t *take, sent int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), patience)
	defer cancel()
	for purged := 0; ; {
		complete, _ := t.progress()
		astray := sent - complete - purged
		if astray <= 0 {
			return
		}
		// Delayed messages cannot be purged, but theirs are short delays.
		for _, key := range t.keys() {
			reply, _ := r.sidecar.client.Do(ctx, admin.VerbPurge, admin.Request{Key: admin.Text(r.name(key))})
			purged += reply.Purged
		}
		if sleep(ctx, 50*time.Millisecond) {
			continue
		}
		if !r.sidecar.own() {
			r.paragraph(fmt.Sprintf("The sidecar may still have %s of the demo's. They will end in its dead letters.", counted(astray, "message")))
		}
		return
	}
}
