package rig

import "al.essio.dev/pkg/shellescape"

// CtlFunction begins a shell script in which rabbitmqctl runs against the node.
func (n *Node) CtlFunction() string {
	return "rabbitmqctl() { " + shellescape.QuoteCommand(n.broker.script("ctl", n.number).Args) + ` "$@"; }; `
}
