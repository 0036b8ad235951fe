package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractPrioritiesGoFirstUpToTheirCap(t *testing.T) {
	withShortAndLongWait(t, func(t *testing.T, wait time.Duration) {
		r := running(t)
		p, inbox := r.Publisher(), r.Inbox(rig.Destination)
		sent := []uint8{0, 3, 5, 200, 1, 3}
		// Above 4, a quorum queue would itself move them ahead in ingress.
		uncapped := []uint8{0, 3, 4, 1, 4, 3}
		want := map[string][]uint8{"no cap": uncapped}
		caps := map[string]any{"no cap": nil}
		for _, form := range numberForms(5) {
			key := fmt.Sprintf("%T %[1]v", form)
			// Above the cap of 5, 200 is no more urgent than the 5 before it.
			caps[key], want[key] = form, []uint8{5, 200, 3, 3, 1, 0}
		}
		for key := range caps {
			sendGate(p, key, wait)
		}
		inbox.Await(len(caps)) // or an urgent message could overtake its gate
		for key, form := range caps {
			priorities := sent
			if form == nil {
				priorities = uncapped
			}
			for _, priority := range priorities {
				p.Publish(amqp.Publishing{Priority: priority, Headers: keyed(key, 20, amqp.Table{"qps-max-priority": form})})
			}
		}
		got := map[string][]uint8{}
		for _, m := range inbox.Expect(len(caps) * (1 + len(sent))) {
			if key := fmt.Sprint(m.Headers["qps-key"]); string(m.Body) != "gate" {
				got[key] = append(got[key], m.Priority)
			}
		}
		assert.Equal(t, want, got)
	})
}

func TestContractUrgentMessageOvertakesAQueuedBacklog(t *testing.T) {
	r := running(t)
	p, inbox := r.Publisher(), r.Inbox(rig.Destination)
	headers := keyed("a", 1000, amqp.Table{"qps-max-priority": 10})
	for range deepBacklog {
		p.Text("bulk", headers)
	}
	r.AwaitQueues(keyQueues, 1)
	rig.Await(t, rig.Patience, "ingress to be read", func() bool { return r.Ready("qps_ingress") == 0 })
	inbox.Await(inbox.Count() + 2)

	p.Publish(amqp.Publishing{Body: []byte("urgent"), Priority: 9, Headers: headers})
	p.Flush()
	before := inbox.Count()
	// One release may have been under way.
	next := inbox.Await(before + 2).Bodies()[:before+2]
	require.True(t, slices.Contains(next, "urgent"), "after %d: %s", before, strings.Join(next, " "))
}

func TestContractTwoCapsOnOneKey(t *testing.T) {
	r := running(t)
	source, sink := r.Source(), r.Sink()
	for _, limit := range []any{5, 10, nil, 255, 1} {
		source.Send(0, amqp.Table{"qps-delay": 50, "qps-max-priority": limit})
	}
	sink.Expect(source.Sent)
}
