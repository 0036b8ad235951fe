package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// subject is what is measured: one of these two, or a peer's shell command.
type subject string

const (
	product subject = "rabbit-qps"
	// shovel is RabbitMQ's own plugin. It makes the same two confirmed hops inside the broker, and limits nothing.
	shovel subject = "shovel"
)

func subjectsFor(o options, w workload) []subject {
	subjects := []subject{product}
	for _, command := range o.peers {
		subjects = append(subjects, subject(command))
	}
	if w.productOnly {
		return subjects[:1]
	}
	if o.shovel && w.shovel {
		subjects = append(subjects, shovel)
	}
	return subjects
}

// launch runs one of the subject's commands.
func (t *trial) launch(command string) *rig.Process {
	if t.subject == product {
		return t.Launch(command)
	}
	return t.Exec(exec.Command("sh", "-c", "exec "+strings.TrimSuffix(string(t.subject), " start")+" "+command))
}

// start returns once messages pass through the subject.
func (t *trial) start() {
	if t.subject == shovel {
		t.startShovel()
	} else {
		t.process = t.launch("start")
	}
	t.awaitFlow()
}

func (t *trial) startShovel() {
	ch := t.Channel()
	require.NoError(t.t, ch.ExchangeDeclare(rig.Exchange, "fanout", true, false, false, false, nil))
	t.Queue("in", amqp.Table{"x-queue-type": t.queueType()})
	require.NoError(t.t, ch.QueueBind("in", "", rig.Exchange, false, nil))
	uri, path := "amqp:///"+t.Vhost, "parameters/shovel/{vhost}/baseline"
	t.API("PUT", path, amqp.Table{"value": amqp.Table{
		"src-uri": uri, "src-queue": "in", "dest-uri": uri, "dest-exchange": "", "ack-mode": "on-confirm",
	}}, nil)
	t.t.Cleanup(func() { t.API("DELETE", path, nil, nil) })
}

const probePrefix = "probe-"

// awaitFlow publishes until a message comes through. It asks nothing of the subject's log, which a peer words otherwise.
func (t *trial) awaitFlow() {
	probe := probePrefix + rig.UniqueName()
	t.Queue(probe, nil)
	conn, inbox := t.Connect(t.Endpoints), t.Inbox(probe)
	var ch *amqp.Channel
	rig.Await(t.t, 5*time.Minute, "a message to pass through "+rig.Exchange, func() bool {
		require.True(t.t, t.process == nil || t.process.Running(), "%s has exited", t.subject)
		if ch == nil || ch.IsClosed() { // by a publish before the exchange existed
			var err error
			ch, err = conn.Channel()
			require.NoError(t.t, err)
		}
		_ = ch.Publish(rig.Exchange, probe, false, false, amqp.Publishing{Headers: amqp.Table{"qps-key": probe, "qps-delay": 1}})
		return inbox.Count() > 0
	})
}

func (o options) queueType() string {
	if o.quorum {
		return "quorum"
	}
	return "classic"
}

// rules returns the path of the rules file, or "".
func (t *trial) rules() string {
	if t.generatedRules == 0 {
		return t.rulesFile
	}
	text := "rules:\n"
	for rule := range t.generatedRules {
		// Joined by "or" and all false, so that none is skipped.
		conditions := make([]string, 0, 10)
		for i := range 5 {
			n := 5*rule + i
			conditions = append(conditions, fmt.Sprintf(`headers.plan == "plan %d"`, n), fmt.Sprintf("headers.size > %d", 1000+n))
		}
		text += fmt.Sprintf("  - name: rule %d\n    if: %s\n    then: {rate: 10/min}\n", rule, strings.Join(conditions, " or "))
	}
	// One more acts on every message, with a limit that never bites.
	text += "  - name: all\n    then: {key: 'headers[\"qps-key\"]', rate: 1000000/s}\n"
	file, err := os.CreateTemp("", "rabbit-qps-rules-*.yaml")
	require.NoError(t.t, err)
	t.t.Cleanup(func() { _ = os.Remove(file.Name()) })
	_, err = file.WriteString(text)
	require.NoError(t.t, err)
	require.NoError(t.t, file.Close())
	return file.Name()
}
