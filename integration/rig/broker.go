package rig

import (
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
)

// BrokerOptions describe a broker of a test's own. The zero value is one plain node.
type BrokerOptions struct {
	// Nodes above one make a cluster.
	Nodes int
	// Conf is further lines for rabbitmq.conf.
	Conf []string
	// Advanced is the contents of advanced.config.
	Advanced string
	// Plugins are enabled besides the management plugin.
	Plugins []string
}

// Broker is a RabbitMQ node or cluster that a test may kill, restart and reconfigure.
type Broker struct {
	Nodes []*Node

	t   T
	dir string
}

// Node is one RabbitMQ node. It keeps its ports and data across restarts.
type Node struct {
	Endpoints
	// Name is its name in the management API.
	Name string
	// Process is its latest run.
	*Process

	broker *Broker
	number string
}

// NewBroker starts a broker with scripts/broker.sh, and waits until all its nodes are up.
func NewBroker(t T, options BrokerOptions) *Broker {
	t.Helper()
	dir, err := os.MkdirTemp("", "rabbit-qps-broker")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b := &Broker{t: t, dir: dir}

	prepare := b.script("prepare", strconv.Itoa(max(1, options.Nodes)))
	prepare.Env = append(os.Environ(),
		"BROKER_CONF="+os.Getenv("BROKER_CONF")+"\n"+strings.Join(options.Conf, "\n"),
		"BROKER_ADVANCED="+options.Advanced,
		"BROKER_PLUGINS="+strings.Join(options.Plugins, ","))
	prepare.Stderr = os.Stderr // it may have to install RabbitMQ, and says so
	urls, err := prepare.Output()
	require.NoError(t, err)

	spawn(t, b.script("epmd"), true)
	for line := range strings.Lines(string(urls)) {
		number, fields := strconv.Itoa(len(b.Nodes)+1), strings.Fields(line)
		node := &Node{Endpoints: Endpoints{fields[0], fields[1]}, Name: "qps" + number + "@localhost", broker: b, number: number}
		node.Launch()
		b.Nodes = append(b.Nodes, node)
	}
	for _, node := range b.Nodes {
		node.AwaitUp()
	}
	return b
}

// Rig makes a rig on the first node.
func (b *Broker) Rig() *Rig {
	b.t.Helper()
	return On(b.t, b.Nodes[0].Endpoints)
}

func (b *Broker) script(command string, args ...string) *exec.Cmd {
	return exec.Command(Path(b.t, "scripts/broker.sh"), append([]string{command, b.dir}, args...)...)
}

// Start starts a node again after Kill or Stop, and waits until it is up.
func (n *Node) Start() {
	n.broker.t.Helper()
	n.Launch()
	n.AwaitUp()
}

// Launch is Start without the wait, for nodes that need each other to boot.
func (n *Node) Launch() {
	n.broker.t.Helper()
	n.Process = spawn(n.broker.t, n.broker.script("node", n.number), true)
}

// AwaitUp waits until the node serves AMQP and the management API.
func (n *Node) AwaitUp() {
	n.broker.t.Helper()
	n.AwaitLog("Server startup complete")
}

// Ctl runs rabbitmqctl against the node, and returns what it prints.
func (n *Node) Ctl(args ...string) string {
	n.broker.t.Helper()
	return spawn(n.broker.t, n.broker.script("ctl", append([]string{n.number}, args...)...), false).Output()
}
