package rig

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

var epoch = time.Now()

// Now is the time on the clock that arrivals are stamped with.
func Now() time.Duration { return time.Since(epoch) }

// StampSize is the smallest body that a Source can send: key, number and time.
const StampSize = 16

// Key is the qps-key that a Source sends for a key's number.
func Key(key int) string { return "k" + strconv.Itoa(key) }

// Stamp makes a body that a Sink can audit.
func Stamp(key, seq, size int) []byte {
	body := make([]byte, size)
	binary.BigEndian.PutUint32(body, uint32(key))
	binary.BigEndian.PutUint32(body[4:], uint32(seq))
	binary.BigEndian.PutUint64(body[8:], uint64(Now()))
	return body
}

func readStamp(body []byte) Arrival {
	if len(body) < StampSize {
		return Arrival{Key: -1, At: Now()}
	}
	return Arrival{
		Key:  int(binary.BigEndian.Uint32(body)),
		Seq:  int(binary.BigEndian.Uint32(body[4:])),
		Sent: time.Duration(binary.BigEndian.Uint64(body[8:])),
		At:   Now(),
	}
}

// Source publishes numbered, timestamped messages. It is for one goroutine.
type Source struct {
	*Publisher
	Size       int
	Persistent bool
	Priority   uint8
	// Noise fills bodies with random bytes in place of zeros, so that they cannot be compressed.
	Noise bool
	Sent  int

	next  map[int]int
	noise *rand.ChaCha8
}

// Source opens a confirming publisher of 256-byte transient messages.
func (r *Rig) Source() *Source {
	r.t.Helper()
	return &Source{Publisher: r.Publisher(), Size: 256, next: map[int]int{}, noise: rand.NewChaCha8([32]byte{})}
}

// Send publishes the key's next message with the given headers.
func (s *Source) Send(key int, headers amqp.Table) {
	msg := amqp.Publishing{Headers: amqp.Table{"qps-key": Key(key)}, Priority: s.Priority, Body: Stamp(key, s.next[key], s.Size)}
	if s.Noise {
		_, _ = s.noise.Read(msg.Body[StampSize:])
	}
	maps.Copy(msg.Headers, headers)
	if s.Persistent {
		msg.DeliveryMode = amqp.Persistent
		msg.Headers["qps-durable"] = true
	}
	s.next[key]++
	s.Sent++
	s.Publish(msg)
}

// SendMany publishes n messages on one key, and waits for their confirmation.
func (s *Source) SendMany(key, n int, headers amqp.Table) {
	for range n {
		s.Send(key, headers)
	}
	s.Flush()
}

// SendEach publishes n messages on each of the first keys, interleaved, and waits for their confirmation.
func (s *Source) SendEach(keys, n int, headers amqp.Table) {
	for i := range keys * n {
		s.Send(i%keys, headers)
	}
	s.Flush()
}

// Sink consumes what a Source sent, keeping only the stamps.
type Sink struct {
	collector[Arrival]
}

// Sink starts consuming Destination.
func (r *Rig) Sink() *Sink {
	r.t.Helper()
	return r.SinkOn(Destination)
}

// SinkOn starts consuming another queue.
func (r *Rig) SinkOn(queue string) *Sink {
	r.t.Helper()
	s := &Sink{collector[Arrival]{t: r.t}}
	s.Attach(r, queue)
	return s
}

// Attach adds a consumer to the sink, as after a broker restart.
func (s *Sink) Attach(r *Rig, queue string) {
	r.t.Helper()
	s.consume(r, queue, func(as []Arrival, d amqp.Delivery) []Arrival { return append(as, readStamp(d.Body)) })
}

// CombinedSink is Sink for combined batches of bodies of the given size. Each part is an arrival.
func (r *Rig) CombinedSink(size int) *Sink {
	r.t.Helper()
	s := &Sink{collector[Arrival]{t: r.t}}
	s.consume(r, Destination, func(as []Arrival, d amqp.Delivery) []Arrival {
		for at := 0; at < len(d.Body); at += size + len("\n") {
			as = append(as, readStamp(d.Body[at:]))
		}
		return as
	})
	return s
}

// All is the arrivals so far.
func (s *Sink) All() Arrivals { return s.await(0, 0) }

// Await returns the arrivals once there are n, or when the time is up.
func (s *Sink) Await(n int, within time.Duration) Arrivals { return s.await(n, within) }

// Settle returns the arrivals a moment after there are n distinct ones, so
// that late duplicates are seen, or when the time is up.
func (s *Sink) Settle(n int, within time.Duration) Arrivals {
	end := time.Now().Add(within)
	for want := n; time.Now().Before(end); {
		duplicates := s.Await(want, time.Until(end)).Audit(n).Duplicates
		if want >= n+duplicates {
			break
		}
		want = n + duplicates
	}
	time.Sleep(afterglow)
	return s.All()
}

// Expect requires that exactly n messages arrive, each once, and each key's in order.
func (s *Sink) Expect(n int) Arrivals {
	s.t.Helper()
	got := s.Settle(n, Patience)
	require.Equal(s.t, Audit{}, got.Audit(n), "of %d messages", n)
	return got
}
