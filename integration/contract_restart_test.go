package integration

import (
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractLimitSurvivesACrash(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 3, delayMs(20_000))
	sink.Expect(1)
	time.Sleep(1500 * time.Millisecond)
	sidecar.Kill()
	r.Start()

	got := sink.Await(2, rig.Patience)
	require.Len(t, got, 2)
	got.RequireLimit(t, rig.Every(20*time.Second))
}

func TestContractBatchesSurviveCrashes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 500, amqp.Table{"qps-delay": 100, "qps-batch-size": 10})
	for crash := 1; crash <= 3; crash++ {
		sink.Await(100*crash, rig.Patience)
		sidecar.Kill()
		sidecar = r.Start()
	}
	assert.Zero(t, sink.Settle(source.Sent, rig.Patience).Audit(source.Sent).Missing)
}

func TestContractMessagesSentWhileStoppedArrive(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	sidecar := r.Start()
	source, sink := r.Source(), r.Sink()
	source.Send(0, delayMs(10))
	sink.Expect(1)
	sidecar.Stop()
	source.SendMany(0, 50, delayMs(10))
	r.Start()
	sink.Expect(source.Sent)
}

func TestContractCleanStopRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			sidecar := r.Start()
			source, sink := r.Source(), r.Sink()
			source.SendMany(3, deepBacklog, delayMs(10))
			source.SendEach(3, 100, delayMs(50))
			sink.Await(sink.Count()+50, rig.Patience)

			sidecar.Signal(signal)
			result := sidecar.Wait()
			require.Zero(t, result.Code)
			assert.Contains(t, result.Stderr, "stopped")
			assert.Empty(t, result.Stdout)

			r.Start()
			got := sink.Settle(source.Sent, rig.Patience)
			assert.Zero(t, got.Audit(source.Sent))
			got.OfKey(3).RequireLimit(t, rig.Every(10*time.Millisecond))
		})
	}
}

func TestContractWaitsForTheBrokerAndReconnects(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	amqpProxy, amqpURL := rig.Proxy(t, r.Sidecar.AMQP)
	managementProxy, managementURL := rig.Proxy(t, r.Sidecar.Management)
	r.Sidecar = rig.Endpoints{AMQP: amqpURL, Management: managementURL}
	amqpProxy.Stop()
	managementProxy.Stop()

	sidecar, impatient := r.Launch("start"), r.Launch("start")
	impatient.AwaitLog(amqpProxy.Listen)
	impatient.Stop()
	sidecar.AwaitLog(amqpProxy.Listen)
	// A booting broker opens its two ports one after the other.
	require.NoError(t, amqpProxy.Start())
	sidecar.AwaitLog(managementProxy.Listen)
	require.NoError(t, managementProxy.Start())
	sidecar.AwaitLog("releasing")

	amqpProxy.Stop()
	sidecar.AwaitLog("connection lost")
	source, sink := r.Source(), r.Sink()
	source.SendMany(0, 20, delayMs(10))
	require.NoError(t, amqpProxy.Start())
	sink.Expect(source.Sent)
}
