package backlog_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

var deepKey = amqp.Table{"qps-key": "k", "qps-delay": 10}

// withKeyQueue has a key that is paused for a minute. From 12 s on, the front of its backlog is in the tiers and the rest in its queue.
func withKeyQueue(t *testing.T) *world {
	w := newWorld(t, 1, cramped())
	w.steer(0, "k", qps.Pause(qps.Never))
	w.send(ms, 20, 0, deepKey)
	w.send(10*sec, 600, 0, deepKey)
	w.steer(time.Minute, "k", qps.Resume())
	return w
}

// cutOffBetween restarts the owner as the key queues go out of reach, and as they come back.
func (w *world) cutOffBetween(from, to time.Duration) {
	w.at(from, func() { w.cutOff = true; w.crash() })
	w.at(to, func() { w.cutOff = false; w.crash() })
}

func TestAKeyWaitsAloneWhileItsQueueIsOutOfReach(t *testing.T) {
	w := withKeyQueue(t)
	w.cutOffBetween(20*sec, 80*sec)
	w.send(25*sec, 300, 0, deepKey)
	w.send(25*sec, 1, 0, amqp.Table{"qps-key": "other"})
	w.run()
	w.requireNothingLost()
	w.requireOrder()
	require.Less(t, w.times("other")[0], 25*sec+slack)
	require.Greater(t, w.times("k")[0], 80*sec)
}

func TestAPurgeReachesAQueueThatIsOutOfReach(t *testing.T) {
	w := withKeyQueue(t)
	w.cutOffBetween(20*sec, 40*sec)
	w.command(25*sec, func() { w.purge("k") })
	w.send(50*sec, 3, 0, deepKey)
	w.run()
	require.Equal(t, []int{620, 621, 622}, w.ids())
}

func TestAPageThatComesBackLateIsNotLost(t *testing.T) {
	for _, keyQueue := range []bool{true, false} {
		w := withKeyQueue(t)
		w.at(20*sec, func() {
			w.crash()
			for id, pages := range w.queues {
				if (id.Key != "") == keyQueue && len(pages) > 0 {
					late := pages[0]
					late.reader = &backlog.Read{}
					w.at(30*sec, func() {
						late.reader = nil
						w.b.FoundPages(id.Tier)
					})
				}
			}
		})
		w.run()
		w.requireNothingLost()
	}
}

func TestAKeyQueueThatWasReadOutLosesNothingInACrash(t *testing.T) {
	for answers := 2; answers < 60; answers += 3 {
		w := withKeyQueue(t)
		var peek *backlog.Peek
		w.command(20*sec, func() { peek = w.b.Peek("k", 620, 1) })
		w.at(25*sec, func() { w.b.EndPeek(peek) })
		w.at(30*sec, func() {
			w.crashAfter, w.stateLatency = answers, 50*ms
			w.b.Peek("k", 1, 1)
		})
		w.run()
		w.requireNothingLost()
	}
}

func TestBodiesSurviveAChangeToSmallerPages(t *testing.T) {
	w := newWorld(t, 1, cramped())
	for i := range 40 {
		w.send(time.Duration(i)*7*ms, 1, 0, amqp.Table{"qps-key": "k", "qps-delay": 1000}).bytes = 500 + 9*i
	}
	w.at(5*sec, func() {
		w.tuning.PageBytes /= 2
		w.crash()
	})
	w.run()
	w.requireNothingLost()
}
