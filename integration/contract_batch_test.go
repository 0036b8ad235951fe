package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func batched(size, timeout, combine any) amqp.Table {
	return amqp.Table{"qps-batch-size": size, "qps-batch-timeout": timeout, "qps-batch-combine": combine}
}

func TestContractFullBatchIsOneRelease(t *testing.T) {
	r := running(t)
	source, sink, forms := r.Source(), r.Sink(), numberForms(3)
	for key, form := range forms {
		headers := batched(form, hourMs, nil)
		headers["qps-delay"] = hourMs
		source.SendMany(key, 7, headers)
	}
	for key, got := range sink.Expect(3 * len(forms)).ByKey() {
		assert.Len(t, got, 3, "%T %[1]v", forms[key])
	}
}

func TestContractBatchesKeepTheLimit(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 100, amqp.Table{"qps-delay": 300, "qps-batch-size": 10, "qps-batch-timeout": hourMs})
	firsts := sink.Expect(100).Where(func(a rig.Arrival) bool { return a.Seq%10 == 0 })
	firsts.RequireLimit(t, rig.Every(300*time.Millisecond))
}

func TestContractUnfilledBatchGoesAtItsTimeout(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	type timeout struct {
		form any
		wait time.Duration
	}
	cases := []timeout{{nil, time.Second}, {0, 0}, {longWait.Milliseconds(), longWait}}
	for _, form := range millisecondForms(1500) {
		cases = append(cases, timeout{form, 1500 * time.Millisecond})
	}
	for key, c := range cases {
		source.SendMany(key, 2, batched(10, c.form, nil))
	}
	for key, got := range sink.Expect(source.Sent).ByKey() {
		assert.GreaterOrEqual(t, got[0].At-got[0].Sent, cases[key].wait, "%T %[1]v", cases[key].form)
	}
}

func TestContractLaterMessagesDoNotResetTheTimeout(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	rig.Await(t, rig.Patience, "a batch to go while messages keep joining", func() bool {
		source.Send(0, batched(10_000, 2000, nil))
		return sink.Count() > 0
	})
	sink.Expect(source.Sent)
}

func TestContractCombineInEveryForm(t *testing.T) {
	r := running(t)
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	var want []string
	send := func(form any) (parts []string) {
		key := fmt.Sprintf("%T %[1]v", form)
		parts = []string{key + " a", key + " b"}
		for _, part := range parts {
			p.Text(part, keyed(key, 0, batched(2, hourMs, form)))
		}
		return parts
	}
	for _, form := range trueForms {
		want = append(want, strings.Join(send(form), "\n"))
	}
	for _, form := range falseForms {
		want = append(want, send(form)...)
	}
	assert.ElementsMatch(t, want, inbox.Expect(len(want)).Bodies())
}

func TestContractCombinedBatchGoesToEachDestination(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		r.Queue("other", nil)
		p, work, other := r.Publisher(), r.Inbox(rig.Destination), r.Inbox("other")
		sendGate(p, "a", wait)
		headers := keyed("a", 0, batched(5, hourMs, true))
		for _, m := range []struct {
			to, body string
			mode     uint8
		}{{"work", "1", amqp.Transient}, {"other", "2", amqp.Transient}, {"work", "", amqp.Persistent}, {"other", "4", amqp.Transient}, {"work", "5", amqp.Transient}} {
			p.PublishTo(m.to, amqp.Publishing{Headers: headers, Body: []byte(m.body), MessageId: m.body, DeliveryMode: m.mode})
		}
		summary := func(m rig.Message) []any { return []any{string(m.Body), m.MessageId, m.DeliveryMode} }
		assert.Equal(t, []any{"1\n\n5", "1", amqp.Persistent}, summary(work.Expect(2)[1]))
		assert.Equal(t, []any{"2\n4", "2", amqp.Transient}, summary(other.Expect(1)[0]))
	})
}

func TestContractCombinedBatchIsSplitAtTheLargestSize(t *testing.T) {
	r := running(t, "--max-message-size", "9")
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	for _, body := range []string{"aaaa", "bbbb", "cccc", "ddddd", "larger than the limit"} {
		p.Text(body, keyed("a", hourMs, batched(5, hourMs, true)))
	}
	require.Equal(t, []string{"aaaa\nbbbb", "cccc", "ddddd", "larger than the limit"}, inbox.Expect(4).Bodies())
}

func TestContractLargestBatch(t *testing.T) {
	r := rig.New(t)
	r.Start()
	source := r.Source()
	source.Size = rig.StampSize
	sink := r.CombinedSink(source.Size)
	headers := batched(10_000, hourMs, true)
	headers["qps-delay"] = hourMs
	source.SendMany(0, 10_000, headers)
	sink.Expect(source.Sent)
}
