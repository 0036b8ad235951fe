package main

import (
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// interval is the time between two releases at -rate.
func (o options) interval() time.Duration { return time.Duration(float64(time.Second) / o.rate) }

func evenCrowd(t *trial) figures {
	return t.pacedCrowd(func(int) time.Duration { return t.interval() })
}

func mixedCrowd(t *trial) figures {
	return t.pacedCrowd(func(key int) time.Duration { return t.interval() / time.Duration(1+key%16) })
}

// pacedCrowd gives each key a limit of its own. A message is due one interval after its key's last.
func (t *trial) pacedCrowd(interval func(key int) time.Duration) figures {
	f, got := t.crowd(func(key int) amqp.Table { return limit(1 / interval(key).Seconds()) })
	last, overdue := make([]time.Duration, t.count), rig.Arrivals{}
	for _, a := range got {
		if last[a.Key] != 0 {
			overdue = append(overdue, rig.Arrival{Sent: max(a.Sent, last[a.Key]+interval(a.Key)), At: a.At})
		}
		last[a.Key] = a.At
	}
	f.addLateness(overdue)
	return f
}

func sharedCrowd(t *trial) figures {
	rate := float64(t.count) * t.rate
	shared := fmt.Sprintf("%f/s", rate)
	f, got := t.crowd(func(int) amqp.Table { return amqp.Table{"qps-limit-account": shared} })
	f[shareOfLimit], f[busiestSecond] = got.Rate()/rate, float64(got.Busiest(time.Second))
	return f
}

func delayedCrowd(t *trial) figures {
	// Neighbours get delays that are far apart, so that the order of due times is unlike that of arrival.
	const steps, stride = 1000, 617
	delay := func(key int) time.Duration {
		return (t.interval() * time.Duration(1+key*stride%steps) / steps).Truncate(time.Millisecond)
	}
	f, got := t.crowd(func(key int) amqp.Table { return amqp.Table{"qps-delay": 0, "x-delay": delay(key).Milliseconds()} })
	for i := range got {
		got[i].Sent += delay(got[i].Key)
	}
	f[early] = float64(len(got.Where(func(a rig.Arrival) bool { return a.At < a.Sent })))
	f.addLateness(got)
	return f
}

// addLateness records how long after they were due messages arrived. Their Sent is when that was.
func (f figures) addLateness(got rig.Arrivals) {
	if len(got) > 0 {
		f[lateMedianMs], f[lateTailMs] = got.Latency(0.5).Seconds()*1000, got.Latency(0.99).Seconds()*1000
	}
}

// crowd sends a crowd, and waits for all of it. The latency is that of quiet keys meanwhile.
func (t *trial) crowd(headers func(key int) amqp.Table) (figures, rig.Arrivals) {
	sink, finish, queues, growth := t.sink(), t.bystanders(), t.watchQueues(), t.watchBrokerMemory()
	f, messages := t.sendCrowd(headers), t.count*t.each
	got := sink.Settle(messages, time.Duration(t.each)*t.interval()+2*time.Minute)
	f.add(audit(messages, got))
	f[queuesMade], f[brokerMiB] = queues(), growth()
	finish(f)
	return f, got
}

// sendCrowd publishes -each rounds over -count keys.
func (t *trial) sendCrowd(headers func(key int) amqp.Table) figures {
	s := t.sender(amqp.Table{})
	took := seconds(func() {
		for i := range t.count * t.each {
			maps.Copy(s.headers, headers(i%t.count))
			s.send(i % t.count)
		}
		s.Flush()
	})
	return figures{intake: float64(s.Sent) / took}
}

// watchBrokerMemory follows the broker's memory until the returned function is called, which gives its greatest growth.
func (t *trial) watchBrokerMemory() (growthMiB func() float64) {
	usedMiB := func() (sum float64) {
		var nodes []struct {
			Used float64 `json:"mem_used"`
		}
		// A broker that has just started has no figures, and answers in another shape.
		_ = t.TryAPI("GET", "nodes?columns=mem_used", nil, &nodes)
		for _, node := range nodes {
			sum += node.Used / (1 << 20)
		}
		return sum
	}
	var before float64
	rig.Await(t.t, rig.Patience, "the broker to report its memory", func() bool {
		before = usedMiB()
		return before > 0
	})
	most := before
	stop := repeat(func() time.Duration {
		most = max(most, usedMiB())
		return 3 * time.Second
	})
	t.t.Cleanup(stop)
	return func() float64 {
		stop()
		return most - before
	}
}

// steerCrowd times each command from its start until it has had its effect, on a key that has long been out of memory.
func steerCrowd(t *trial) figures {
	require.True(t.t, t.count >= 6 && t.each >= 2, "crowd-steer needs a -count of 6 or more, and an -each of 2 or more")
	sink, standby := t.sink(), t.Standby()
	f := t.sendCrowd(func(int) amqp.Table { return limit(1 / (24 * time.Hour).Seconds()) })
	t.awaitIntake()
	sink.Await(t.count, rig.Patience)
	time.Sleep(t.length)

	left, key := t.each-1, func(n int) string { return rig.Key(t.count/2 + n - 3) }
	untilReleased := func(command ...string) float64 {
		before := sink.Count()
		took := seconds(func() {
			t.MustRun(command...)
			require.Greater(t.t, len(sink.Await(before+1, 5*time.Minute)), before, "nothing came of %q", command)
		})
		sink.Await(before+left, rig.Patience)
		return took
	}
	f[statusSeconds] = seconds(func() { require.Equal(t.t, left, t.status(key(0)).Keys[0].Waiting) })
	f[peekSeconds] = seconds(func() {
		require.Equal(t.t, 1, strings.Count(t.MustRun("peek", key(1), "--limit", "1", "--json"), "\n"))
	})
	f[limitSeconds] = untilReleased("limit", key(2), "1000/s")

	t.MustRun("pause", key(3))
	t.MustRun("limit", key(3), "1000/s")
	time.Sleep(t.length)
	f[resumeSeconds] = untilReleased("resume", key(3))

	f[purgeSeconds] = seconds(func() { t.MustRun("purge", key(4), "--yes") })
	require.Zero(t.t, t.status(key(4)).Keys[0].Waiting)

	f[failoverSeconds] = seconds(func() {
		t.kill()
		t.process = standby
		t.awaitFlow()
	})
	f[coldKeySeconds] = f[failoverSeconds] + untilReleased("limit", key(5), "1000/s")
	f.add(t.auditBacklog(t.count*t.each-left, sink))
	return f
}
