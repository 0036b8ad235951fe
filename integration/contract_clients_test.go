package integration

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// python starts a script from testdata. Debian installs pika and Celery for its own interpreter.
func python(t *testing.T, r *rig.Rig, script string, args ...string) *rig.Process {
	t.Helper()
	return r.Exec(exec.Command("/usr/bin/python3", append([]string{"-B", rig.Path(t, "integration/testdata/"+script)}, args...)...))
}

func TestContractPika(t *testing.T) {
	r := running(t)
	inbox, start := r.Inbox(rig.Destination), time.Now()
	python(t, r, "pika_publisher.py").Output()
	got := inbox.Expect(4)
	assert.Equal(t, []string{"int", "decimal", "bytes", "a\nb"}, got.Bodies())
	assert.Greater(t, got[3].At.Sub(start), 3*time.Second)
	assert.Equal(t, amqp.Decimal{Scale: 1, Value: 10005}, got[1].Headers["qps-delay"])
}

func TestContractAmqpTools(t *testing.T) {
	r := running(t)
	inbox, start := r.Inbox(rig.Destination), time.Now()
	publish := exec.Command("amqp-publish", "--url", r.AMQP, "--exchange", rig.Exchange, "--routing-key", rig.Destination, "--line-buffered",
		"-H", "qps-key: shell", "-H", "qps-delay: 1500", "-H", "qps-batch-size: 2", "-H", "qps-batch-timeout: 1h", "-H", "qps-batch-combine: false")
	publish.Stdin = strings.NewReader("1\n2\n3\n4\n")
	r.Exec(publish).Output()
	got := inbox.Expect(4)
	assert.Equal(t, []string{"1\n", "2\n", "3\n", "4\n"}, got.Bodies())
	assert.Greater(t, got[2].At.Sub(start), 1490*time.Millisecond)
}

func TestContractCeleryTaskReturnsItsResult(t *testing.T) {
	r := running(t)
	python(t, r, "celery_app.py", "worker").AwaitLog("ready.")
	require.Equal(t, "results [0, 2, 4], paced True\n", python(t, r, "celery_app.py", "call").Output())
}
