package main

import (
	"fmt"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

type workload struct {
	run   func(*trial) figures
	about string
	// shovel is true where a subject that limits nothing can be compared.
	shovel       bool
	startsItself bool
	// productOnly is true where the workload uses commands that a peer does not have.
	productOnly bool
}

var workloads = map[string]workload{
	"throughput":    {run: throughput, shovel: true, about: "-keys keys under their limits, as fast as they come out"},
	"newkeys":       {run: newKeys, shovel: true, about: "the same, one message for each of -count keys; a slow -rate leaves them in debt"},
	"latency":       {run: latency, shovel: true, about: "200 messages a second, under their limits"},
	"flood":         {run: flood, shovel: true, about: "the same, while -noisy keys dump -count messages"},
	"pace":          {run: pace, about: "-keys keys, each given -for worth of backlog at -rate"},
	"drain":         {run: drain, about: "-count messages on -keys keys wait -for, then leave with no limit"},
	"delayed":       {run: delayed, about: "-count messages with an x-delay of -for; the latency is their lateness"},
	"hold":          {run: hold, about: "holds on a key with -count waiting at -rate; the latency is until its last release"},
	"backlog":       {run: backlog, about: "-count messages on -keys keys at one an hour; then idling, a restart and clean"},
	"lock":          {run: behindLock, about: "-count keys of two messages behind one lock at -rate"},
	"shared":        {run: behindSharedLimit, about: "the same behind one shared limit"},
	"crowd":         {run: evenCrowd, about: "-count keys of -each messages, each key at -rate, beside quiet keys"},
	"crowd-mixed":   {run: mixedCrowd, about: "the same at rates from -rate to 16 times that"},
	"crowd-shared":  {run: sharedCrowd, about: "the same behind one shared limit of -count times -rate"},
	"crowd-delayed": {run: delayedCrowd, about: "the same with no limit, and x-delays of up to 1/-rate"},
	"crowd-steer":   {run: steerCrowd, productOnly: true, about: "the time for commands on one key, and for failover, while such a crowd waits"},
	"startup":       {run: startup, startsItself: true, about: "init, clean and start in an empty vhost"},
}

// saturate calls send as fast as messages come out, until it returns false.
func (t *trial) saturate(s *sender, sink *rig.Sink, send func() bool) figures {
	skip, checkEvery := s.Sent, min(50, t.window)
	for stalled := 0; stalled < 10_000; {
		if s.Sent%checkEvery == 0 && s.Sent-sink.Count() >= t.window {
			time.Sleep(time.Millisecond)
			stalled++
			continue
		}
		stalled = 0
		if !send() {
			break
		}
	}
	got := sink.Settle(s.Sent, time.Minute)
	f := audit(s.Sent, got)
	f[perSecond] = got[min(skip, len(got)):].Rate()
	return f
}

func throughput(t *trial) figures {
	s, sink := t.sender(limit(unlimited)), t.sink()
	t.warm(s, sink)
	// Stop with every batch full, or the last ones' timeout would count as work.
	round := 1
	if size, ok := t.headers["qps-batch-size"].(int32); ok && size > 0 {
		round = int(size) * t.keys
	}
	end := time.Now().Add(t.length)
	return t.saturate(s, sink, func() bool {
		s.send(s.Sent % t.keys)
		return time.Now().Before(end) || (s.Sent-t.keys)%round != 0
	})
}

func newKeys(t *trial) figures {
	s := t.sender(limit(t.rate))
	return t.saturate(s, t.sink(), func() bool {
		s.send(s.Sent)
		return s.Sent < t.count
	})
}

func latency(t *trial) figures {
	s, sink := t.sender(limit(1000)), t.sink()
	t.warm(s, sink)
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for end := time.Now().Add(t.length); time.Now().Before(end); <-tick.C {
		s.send(s.Sent % t.keys)
	}
	got := sink.Settle(s.Sent, 10*time.Second)
	f := audit(s.Sent, got)
	f.addLatency(got[min(t.keys, len(got)):], 0)
	return f
}

func flood(t *trial) figures {
	sink, finish, each := t.sink(), t.bystanders(), t.count/t.noisy
	took := seconds(func() {
		var flooding sync.WaitGroup
		for key := range t.noisy {
			s := t.sender(limit(10))
			flooding.Go(func() {
				for range each {
					s.send(key)
				}
				s.Flush()
			})
		}
		flooding.Wait()
	})
	f := figures{intake: float64(each*t.noisy) / took}
	finish(f)
	f.add(t.auditBacklog(each*t.noisy, sink))
	return f
}

func pace(t *trial) figures {
	s, sink, queues := t.sender(limit(t.rate)), t.sink(), t.watchQueues()
	s.spread((int(t.rate*t.length.Seconds())+1)*t.keys, t.keys)
	got := sink.Settle(s.Sent, 4*t.length)
	f := audit(s.Sent, got)
	f[queuesMade], f[worstShare] = queues(), math.Inf(1)
	byKey := got.ByKey()
	for key := range t.keys {
		share := byKey[key].Rate() / t.rate
		f[shareOfLimit] += share / float64(t.keys)
		f[worstShare] = min(f[worstShare], share)
		f[busiestSecond] = max(f[busiestSecond], float64(byKey[key].Busiest(time.Second)))
	}
	return f
}

func drain(t *trial) figures {
	s, sink, queues := t.sender(limit(unlimited)), t.sink(), t.watchQueues()
	s.SendEach(t.keys, 1, amqp.Table{"qps-delay": t.length.Milliseconds()})
	sink.Await(t.keys, t.length)
	took := seconds(func() { s.spread(t.count, t.keys) })
	got := sink.Settle(s.Sent, t.length+10*time.Minute)
	f := audit(s.Sent, got)
	f[intake], f[queuesMade] = float64(t.count)/took, queues()
	if len(got) > t.keys+1 {
		f[perSecond] = float64(len(got)-t.keys-1) / (got[len(got)-1].At - got[t.keys].At).Seconds()
	}
	return f
}

func delayed(t *trial) figures {
	s, sink := t.sender(amqp.Table{"qps-delay": 0, "x-delay": t.length.Milliseconds()}), t.sink()
	took := seconds(func() { s.spread(t.count, t.keys) })
	got := sink.Settle(s.Sent, t.length+10*time.Minute)
	f := audit(s.Sent, got)
	f[intake] = float64(t.count) / took
	f[early] = float64(len(got.Where(func(a rig.Arrival) bool { return a.At-a.Sent < t.length })))
	f.addLatency(got, t.length)
	return f
}

func hold(t *trial) figures {
	const holds, length = 20, 500 * time.Millisecond
	s, sink, worker := t.sender(limit(t.rate)), t.sink(), t.Publisher()
	worker.Exchange, worker.RoutingKey = "qps_control", "hold"
	s.spread(t.count, 1)
	var stops rig.Arrivals
	for range holds {
		before := sink.Count()
		sink.Await(before+int(t.rate/4)+1, time.Minute)
		asked := rig.Now()
		worker.Text("", amqp.Table{"qps-key": rig.Key(0), "qps-hold": length.Milliseconds()})
		time.Sleep(length * 9 / 10)
		got := sink.All()
		stops = append(stops, rig.Arrival{Sent: asked, At: max(asked, got[len(got)-1].At)})
	}
	f := t.auditBacklog(s.Sent, sink)
	f.addLatency(stops, 0)
	return f
}

func backlog(t *trial) figures {
	s, sink, finish := t.sender(limit(1/time.Hour.Seconds())), t.sink(), t.bystanders()
	f := figures{intake: float64(t.count) / seconds(func() { s.spread(t.count, t.keys) })}
	t.awaitIntake()
	finish(f)
	f[queuesMade] = float64(len(t.keyQueues()))

	before := t.process.Usage().CPU
	time.Sleep(t.length)
	f[idlePercent] = 100 * (t.process.Usage().CPU - before).Seconds() / t.length.Seconds()

	t.kill()
	f[restartSeconds] = seconds(t.start)
	f.add(t.auditBacklog(s.Sent, sink))

	t.kill()
	ch := t.Channel()
	for _, queue := range t.keyQueues() {
		_, err := ch.QueuePurge(queue, false)
		require.NoError(t.t, err)
	}
	f[cleanSeconds] = t.timeCommand("clean")
	return f
}

func behindLock(t *trial) figures {
	return t.behind(amqp.Table{"qps-delay-lock-key": "account", "qps-delay": 1000 / t.rate})
}

func behindSharedLimit(t *trial) figures {
	return t.behind(amqp.Table{"qps-limit-account": fmt.Sprintf("%f/s", t.rate)})
}

func (t *trial) behind(headers amqp.Table) figures {
	s, sink, queues, finish := t.sender(headers), t.sink(), t.watchQueues(), t.bystanders()
	s.spread(2*t.count, t.count)
	got := sink.Settle(s.Sent, time.Minute+time.Duration(4*float64(s.Sent)/t.rate)*time.Second)
	f := audit(s.Sent, got)
	finish(f)
	f[shareOfLimit], f[busiestSecond], f[queuesMade] = got.Rate()/t.rate, float64(got.Busiest(time.Second)), queues()
	return f
}

func startup(t *trial) figures {
	f := figures{}
	f[initSeconds] = t.timeCommand("init")
	f[cleanSeconds] = t.timeCommand("clean")
	f[startSeconds] = seconds(t.start)
	return f
}

func (t *trial) timeCommand(command string) float64 {
	return seconds(func() {
		p := t.launch(command)
		p.Exited(time.Hour)
		p.Output()
	})
}
