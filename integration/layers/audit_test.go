package layers

import (
	"context"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
)

// documented are the least permissions that the manual gives.
var documented = rig.Permissions{Configure: "^qps[._]", Write: `^(qps[._].*|amq\.default|work|mail)$`, Read: "^qps[._]"}

func auditOf(t *testing.T, r *rig.Rig, as rig.Endpoints, queueType, version string) (*audit.Audit, *problem.Board) {
	t.Helper()
	cfg, log := configFor(t, config.Options{}, as), slog.New(slog.DiscardHandler)
	client, board := mgmt.NewClient(cfg), problem.NewBoard(log)
	found := survey(t, client, queueType)
	require.NoError(t, mgmt.Declare(dial(t, cfg).Connection, names, queueType, found))
	return audit.New(client, audit.Installation{Names: names, Vhost: r.Vhost, QueueType: queueType, Survey: found, BrokerVersion: version}, board, log), board
}

func shell(t *testing.T, command string, env ...string) {
	t.Helper()
	cmd := exec.Command("sh", "-c", command)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", command, out)
}

func setPolicy(r *rig.Rig, path, pattern string, definition amqp.Table) {
	r.API("PUT", path, amqp.Table{"pattern": pattern, "definition": definition, "apply-to": "queues"}, nil)
}

func TestABindingThatMayNotBeRemovedHasACommandThatDoes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	auditor, board := auditOf(t, r, r.User(documented, "management"), config.Classic, "")
	const stray = `it's {a,b} $(x)/%2F é`
	r.Queue(stray, nil)
	channel := r.Channel()
	require.NoError(t, channel.QueueBind(stray, "a.# ~", names.Exchange, false, amqp.Table{"x-match": "any", "raw": []byte{0xff}}))
	require.NoError(t, channel.QueueBind(stray, "", names.Exchange, false, nil))
	auditor.Check(t.Context())
	problems := board.List()
	require.Len(t, problems, 1)
	require.Contains(t, problems[0].Detail, "could not remove")

	admin, err := url.Parse(r.Management)
	require.NoError(t, err)
	password, _ := admin.User.Password()
	shell(t, problems[0].Mend, "ADMIN_USER="+admin.User.Username()+":"+password)
	require.Equal(t, onlyIngress, routes(r))
	auditor.Check(t.Context())
	require.Empty(t, board.List())
}

func TestAuditFollowsPoliciesAndOutlastsTheManagementAPI(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	user := r.User(documented, "management")
	proxy, through := rig.Proxy(t, user.Management)
	user.Management = through
	auditor, board := auditOf(t, r, user, config.Classic, "")
	r.Queue("qps_key_acme", nil)
	setPolicy(r, "policies/{vhost}/one-key", "acme", amqp.Table{"message-ttl": 7000})
	auditor.Check(t.Context())
	require.Equal(t, audit.Limits{MessageTTL: 7 * time.Second}, auditor.Limits())

	proxy.Stop()
	auditor.Check(t.Context())
	require.Equal(t, audit.Limits{MessageTTL: 7 * time.Second}, auditor.Limits())
	require.Len(t, board.List(), 1)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan struct{})
	go func() { auditor.Run(ctx); close(stopped) }()
	require.NoError(t, proxy.Start())
	r.API("DELETE", "policies/{vhost}/one-key", nil, nil)
	setPolicy(r, "operator-policies/{vhost}/all", ".*", amqp.Table{"expires": 3_600_000})
	rig.Await(t, rig.Patience, "the new limits", func() bool { return auditor.Limits() == audit.Limits{Expires: time.Hour} })
	stop()
	<-stopped
	require.Empty(t, board.List(), "a standby cannot tell when they end")
}

// The audit goes by the version that it is told.
func TestOnlyOldQuorumQueuesOnNewBrokersFailOverLate(t *testing.T) {
	t.Parallel()
	old, fresh := rig.New(t), rig.New(t)
	layOutFirstRelease(t, old)
	check := func(r *rig.Rig, version string) []problem.Problem {
		auditor, board := auditOf(t, r, r.Endpoints, config.Quorum, version)
		auditor.Check(t.Context())
		return board.List()
	}
	require.Empty(t, check(fresh, "4.3.0"))
	require.Empty(t, check(old, "4.2.9"))
	for _, version := range []string{"4.3.0-rc.1", "4.10.0", "5.0.0"} {
		problems := check(old, version)
		require.Len(t, problems, 1)
		require.Equal(t, problem.Failover, problems[0].Kind)
		require.Contains(t, problems[0].Mend, `"consumer-disconnected-timeout":0`)
	}
}

// It has a broker of its own because only there can it run rabbitmqctl.
func TestRabbitmqctlCommandsMendTheirProblems(t *testing.T) {
	broker := rig.NewBroker(t, rig.BrokerOptions{})
	r := rig.Named(t, broker.Nodes[0].Endpoints, "o'neil $HOME")
	user := r.User(documented, "management")
	auditor, board := auditOf(t, r, user, config.Quorum, "")
	setPolicy(r, "policies/{vhost}/p", `^(?!amq\.)`, amqp.Table{"message-ttl": 60_000, "max-length": 10, "overflow": "drop-head"})
	setPolicy(r, "operator-policies/{vhost}/o", ".*", amqp.Table{"delivery-limit": 5})
	auditor.Check(t.Context())
	require.Len(t, board.List(), 2)

	for _, p := range append(board.List(), problem.CannotInspect(user.Username(), r.Vhost, "a.b c")) {
		shell(t, broker.Nodes[0].CtlFunction()+p.Mend)
	}
	auditor.Check(t.Context())
	require.Empty(t, board.List())
	require.Zero(t, auditor.Limits())
	rig.Await(t, rig.Patience, "the broker to agree", func() bool {
		var ingress struct {
			Policy         string
			OperatorPolicy string `json:"operator_policy"`
		}
		r.API("GET", "queues/{vhost}/"+names.Ingress, nil, &ingress)
		return ingress.Policy == "qps_policy" && ingress.OperatorPolicy == "qps_policy"
	})
	var granted rig.Permissions
	r.API("GET", "permissions/{vhost}/"+user.Username(), nil, &granted)
	require.Equal(t, rig.Permissions{Configure: `^qps[._]|^a\.b c$`, Write: documented.Write, Read: documented.Read}, granted)
}
