package integration

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestContractNoOwnerUnderAnAlternateExchange(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.MustRun("init")
	require.NoError(t, r.Channel().QueueBind(rig.Destination, "", "amq.fanout", false, nil))
	policyOnOurs(r, "exchanges", map[string]any{"alternate-exchange": "amq.fanout"})
	requireRefusal(t, r.Run("status"), "no owner is running")
	requireRefusal(t, r.Run("pause", "k"), "no owner is running")
	assert.GreaterOrEqual(t, r.Ready(rig.Destination), 2, "the policy took both commands")
}

func TestContractCommandEndsWhenItsOwnerDies(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	owner := r.Start()
	r.Standby()
	assert.Contains(t, r.MustRun("status", "--json"), `"problems":[`)
	require.NoError(t, r.Channel().QueueBind(rig.Destination, "purge", "qps_admin", false, nil))
	commands := r.Inbox(rig.Destination)

	owner.Signal(syscall.SIGSTOP)
	purge := r.Launch("purge", "k", "--yes")
	commands.Await(1)
	require.NoError(t, r.Channel().QueueUnbind(rig.Destination, "purge", "qps_admin", nil))
	owner.Kill()
	requireRefusal(t, purge.Wait(), "may or may not have been carried out")
}

func TestFaultAdminDuringADiskAlarm(t *testing.T) {
	broker := rig.NewBroker(t, rig.BrokerOptions{})
	node, r, live := broker.Nodes[0], broker.Rig(), broker.Rig()

	// Queues with no owner keep their lengths.
	r.MustRun("init")
	queueOf := func(key string) string { return fmt.Sprintf("qps_key_%s_%.16x_p0", key, sha256.Sum256([]byte(key))) }
	publisher := r.Publisher()
	publisher.Exchange = ""
	for key, pages := range map[string]int{"big": 30, "small": 2} {
		r.Queue(queueOf(key), nil)
		for range pages {
			publisher.PublishTo(queueOf(key), amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("page")})
		}
	}
	publisher.Flush()
	steerer := r.User(rig.Permissions{Write: "^qps_admin$"})
	rescuer := r.User(rig.Permissions{Write: "^qps_admin$", Read: "^qps_key_"}, "management")

	live.Start()
	live.MustRun("pause", "k", "--for", "1h")
	publishNumbered(t, live, "k", 20, "--delay", "0")
	awaitWaiting(t, live, 20)

	node.Ctl("set_disk_free_limit", "1000000GB")
	r.Sidecar = rescuer
	var status rig.Result
	rig.Await(t, rig.Patience, "the alarm and the lengths", func() bool {
		status = r.Run("status")
		return strings.Contains(status.Stdout, " 30\n") && strings.Contains(status.Stdout, " 2\n")
	})
	requireRefusal(t, status, "low on disk")
	assert.Regexp(t, `(?s)Problem .*low on disk.*`+queueOf("big")+` +30\n`+queueOf("small")+` +2\n`, status.Stdout)
	assert.Regexp(t, `"kind":"alarm".*"queues":\[{"name":"`+queueOf("big")+`","messages":30}`, r.Run("status", "--json").Stdout)

	assert.Contains(t, r.MustRun("purge", "big", "--yes"), "big: emptied 1 queue")
	requireRefusal(t, r.Run("purge", "other", "--yes"), "nothing was purged")
	r.Sidecar = steerer
	requireRefusal(t, r.Run("status"), "what the queues hold is not known")
	requireRefusal(t, r.Run("purge", "small", "--yes"), "management tag")
	assert.Equal(t, []int{0, 2}, []int{r.Ready(queueOf("big")), r.Ready(queueOf("small"))})
	live.Run("purge", "k", "--yes")

	// The manual's way out. No command that met the alarm runs after it.
	node.Ctl("set_disk_free_limit", "50MB")
	rig.Await(t, rig.Patience, "an answer", func() bool { return live.Run("status").Code == 0 })
	time.Sleep(time.Second) // for a blocked purge, if one was sent
	live.MustRun("resume", "k")
	assert.Equal(t, numberedWhere(20, everyNumber), live.Inbox(rig.Destination).Expect(20).Bodies())

	t.Run("disable_basic_auth", func(t *testing.T) {
		node.Ctl("eval", "application:set_env(rabbitmq_management, disable_basic_auth, true).")
		requireRefusal(t, live.For(t).Run("init"), "management.disable_basic_auth")
	})
}
