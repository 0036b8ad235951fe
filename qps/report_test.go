package qps

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

func TestAReportSaysWhereAPaceComesFrom(t *testing.T) {
	s := New(DefaultTuning(), epoch, epoch)
	set := map[string]string{"qps-rate": "1/h", "qps-delay-lock-key": "lock", "qps-limit-Ruled": "1/h"}
	spec, err := header.Read(amqp.Table{"qps-key": "k", "qps-limit-stated": "1/h"}, set, 0, "work")
	require.NoError(t, err)
	for range 2 {
		s.Arrive(&Message{Spec: spec, Parcel: &letter{}, Joined: epoch})
	}
	s.Advance()
	for name, source := range map[string]string{"k": "rule", "lock": "rule", "ruled": "rule", "stated": "header"} {
		require.Equal(t, source, s.Report(name).Source, name)
	}
	override := Pace{Interval: float64(time.Minute), Burst: 1}
	s.Override("lock", override)
	for _, name := range []string{"k", "lock"} {
		require.Equal(t, "override", s.Report(name).Source, name)
		require.Equal(t, override, s.Report(name).Pace, name)
	}
}

func TestAReportNamesTheLimitThatIsHeldOrPaused(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 30, 0, amqp.Table{"qps-key": "k", "qps-limit-account": "1/s"})
	waitsAt := func(at time.Duration, want Wait) {
		w.at(at, func() {
			require.Equal(t, want, w.s.Report("k").WaitsOn)
			require.Equal(t, "account", w.s.Report("k").WaitsOnName)
		})
	}
	w.at(sec, func() { w.s.Hold("account", epoch.Add(3*sec)) })
	w.at(5*sec, func() { w.s.Pause("account", epoch.Add(7*sec)) })
	waitsAt(2*sec, WaitsOnHold)
	waitsAt(4500*ms, WaitsOnSharedLimit)
	waitsAt(6*sec, WaitsOnPause)
	w.run()
}

func TestAReportMeasuresKeysAndOverflows(t *testing.T) {
	w := exactWorld(t)
	w.send(0, 200, 0, amqp.Table{"qps-key": "k", "qps-rate": "5/s"})
	for i := range 600 {
		w.send(0, 1, 0, amqp.Table{"qps-key": i, "qps-limit-account": "10/s"})
	}
	w.at(30*sec, func() {
		require.InEpsilon(t, 5, w.s.Report("k").PerSecond, 0.01)
		require.Positive(t, w.s.Report("account").Overflowed)
		require.InEpsilon(t, 10, w.s.Report("account").PerSecond, 0.01)
	})
	w.run()
}
