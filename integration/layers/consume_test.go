package layers

import (
	"context"
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const consumed = "consumed"

// numbered is a queue whose messages count from 0, and a channel to read it on.
type numbered struct {
	t    *testing.T
	r    *rig.Rig
	conn *wire.Conn
	ch   *amqp.Channel
	sent int
}

func onBothQueueTypes(t *testing.T, test func(*testing.T, *numbered)) {
	for _, queueType := range []string{config.Classic, config.Quorum} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			arguments := amqp.Table{"x-queue-type": queueType}
			if queueType == config.Quorum {
				// As on rabbit-qps's own queues. Without it, 3.x puts a returned message at the back.
				arguments["x-delivery-limit"] = int64(math.MaxInt32)
			}
			r.Queue(consumed, arguments)
			q := &numbered{t: t, r: r, conn: dial(t, leastPrivileged(t, r, config.Options{}))}
			var err error
			q.ch, err = q.conn.Channel()
			require.NoError(t, err)
			test(t, q)
		})
	}
}

func (q *numbered) fill(messages, bytes int) {
	p, body := q.r.Publisher(), make([]byte, bytes)
	p.Exchange = ""
	for range messages {
		p.PublishTo(consumed, amqp.Publishing{MessageId: strconv.Itoa(q.sent), Body: body})
		q.sent++
	}
	p.Flush()
}

func (q *numbered) awaitReady(n int) {
	q.t.Helper()
	rig.Await(q.t, rig.Patience, strconv.Itoa(n)+" ready messages", func() bool { return q.r.Ready(consumed) == n })
}

// requireLeft closes the channel, and reads what was not acknowledged.
func (q *numbered) requireLeft(want ...int) {
	q.t.Helper()
	_, err := q.ch.QueueDeclarePassive(consumed, true, false, false, false, nil)
	require.NoError(q.t, err, "the broker has refused no acknowledgement")
	require.NoError(q.t, q.ch.Close())
	var left []int
	for _, m := range q.r.Inbox(consumed).Expect(len(want)) {
		left = append(left, numberOf(&m.Delivery))
	}
	require.ElementsMatch(q.t, want, left)
}

func numberOf(d *amqp.Delivery) int {
	n, _ := strconv.Atoi(d.MessageId)
	return n
}

// stream runs Stream beside the test, and gives its result.
func stream(c *consume.Channel, take func(*amqp.Delivery)) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- c.Stream(consumed, take) }()
	return ended
}

func TestContractOnlyWhatIsDoneIsAcknowledged(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, q *numbered) {
		q.fill(12, 1)
		c := consume.New(q.ch, nil)
		batch, err := c.Read(consumed, 12, math.MaxInt)
		require.NoError(t, err)
		require.Len(t, batch.Deliveries, 12)
		require.NoError(t, c.Cancel(batch))
		finish := func(all bool, numbers ...int) {
			unacked := c.Unacked() - len(numbers)
			for _, n := range numbers {
				c.Done(batch.Deliveries[n].DeliveryTag)
			}
			rig.Await(t, rig.Patience, "the acknowledgements", func() bool { return !c.Flush(all) })
			require.Equal(t, unacked, c.Unacked())
		}
		finish(false, 0, 1)
		finish(false, 4, 3) // past one that is pending
		finish(false, 2)    // and then that one, whose followers have had theirs
		finish(true, 7, 9)
		finish(true, 6, 5, 11)
		q.requireLeft(8, 10)
	})
}

func TestContractReadKeepsToItsBounds(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, q *numbered) {
		// The last read is of more than a quorum queue's default prefetch.
		const messages, size = 2120, 100
		c, next := consume.New(q.ch, nil), 0
		read := func(most, bytes, want int) consume.Batch {
			t.Helper()
			batch, err := c.Read(consumed, most, bytes)
			require.NoError(t, err)
			require.Equal(t, want, len(batch.Deliveries))
			for _, d := range batch.Deliveries {
				require.Equal(t, next, numberOf(&d))
				next++
			}
			return batch
		}
		read(5, math.MaxInt, 0)
		q.fill(messages, size)
		held := read(5, math.MaxInt, 5)
		require.NoError(t, c.Ack(read(1, math.MaxInt, 1)))
		require.NoError(t, c.Ack(read(100, 3*size, 3)))
		require.NoError(t, c.Ack(read(100, 1, 1)))
		require.NoError(t, c.Ack(held))
		require.NoError(t, c.Ack(read(10, math.MaxInt, 10)))
		require.Zero(t, c.Unacked())
		q.awaitReady(messages - next)
		require.NoError(t, c.Ack(read(math.MaxUint16, math.MaxInt, messages-next)))
		q.fill(1, size)
		q.requireLeft(messages)
	})
}

func TestContractRefittingThePrefetchKeepsOrder(t *testing.T) {
	onBothQueueTypes(t, func(t *testing.T, q *numbered) {
		q.fill(300, 10)
		q.fill(100, 64<<10)
		q.fill(2500, 10)
		type arrival struct {
			number, prefetch int
			tag              uint64
		}
		c, arrivals := consume.New(q.ch, consume.NewWindow()), make(chan arrival, 2*q.sent)
		ended := stream(c, func(d *amqp.Delivery) { arrivals <- arrival{numberOf(d), c.Prefetch(), d.DeliveryTag} })
		prefetches := map[int]bool{}
		for next, overdue := 0, time.After(rig.Patience); next < q.sent; c.Flush(false) {
			select {
			case a := <-arrivals:
				require.Equal(t, next, a.number)
				next, prefetches[a.prefetch] = next+1, true
				c.Done(a.tag)
			case <-time.After(consume.FlushEvery):
			case err := <-ended:
				require.FailNow(t, "the stream ended", "%v", err)
			case <-overdue:
				require.FailNow(t, "the stream stalled", "at %d", next)
			}
		}
		require.Greater(t, len(prefetches), 1)
		// Stream may be in the middle of a request, so the channel is asked nothing.
		require.False(t, q.ch.IsClosed(), "the broker has refused an acknowledgement")
		q.conn.Abort()
		require.Error(t, <-ended)
	})
}

func TestContractAStreamEndsWithItsQueue(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, q *numbered) {
		ended := stream(consume.New(q.ch, nil), func(*amqp.Delivery) {})
		ch := q.r.Channel()
		rig.Await(t, rig.Patience, "a consumer", func() bool {
			found, err := ch.QueueDeclarePassive(consumed, true, false, false, false, nil)
			return err == nil && found.Consumers == 1
		})
		_, err := ch.QueueDelete(consumed, false, false, false)
		require.NoError(t, err)
		rig.Await(t, rig.Patience, "the stream to end", func() bool { return len(ended) > 0 })
		require.ErrorIs(t, <-ended, session.ErrCancelled)
	})
}

func TestWindowStopsReadingUntilDeliveriesAreDone(t *testing.T) {
	onBothQueueTypes(t, func(t *testing.T, q *numbered) {
		const large, fitting = 48, 16
		window := consume.NewWindow()
		q.conn.Throttle(func() { window.Await(t.Context()) })
		var taken atomic.Uint64
		c := consume.New(q.ch, window)
		// A small message first, so that the prefetch lets all the rest come.
		q.fill(1, 1)
		stream(c, func(d *amqp.Delivery) { taken.Store(d.DeliveryTag) })
		rig.Await(t, rig.Patience, "a wider prefetch", func() bool { return c.Prefetch() > large })
		q.fill(large, 1<<20)
		rig.Await(t, rig.Patience, "the window to fill", func() bool { return taken.Load() > fitting })

		brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		window.Await(brief)
		require.Error(t, brief.Err(), "there is no room")
		require.Less(t, taken.Load(), uint64(2*fitting))

		done := uint64(0)
		rig.Await(t, rig.Patience, "the rest", func() bool {
			for ; done < taken.Load(); done++ {
				c.Done(done + 1)
			}
			c.Flush(true)
			return done == 1+large
		})
	})
}
