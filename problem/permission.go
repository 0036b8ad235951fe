package problem

import (
	"fmt"
	"regexp"

	"al.essio.dev/pkg/shellescape"
)

// CannotInspect is the broker's refusal to say whether a destination exists, or how much it holds.
func CannotInspect(user, vhost, queue string) Problem {
	// set_permissions replaces all three patterns, so the command reads them first.
	// It grants configure, which is all that RabbitMQ 4.2.6 and 4.3.0 accept.
	const extend = `rabbitmqctl -s list_user_permissions -- %[1]s | while IFS="$(printf '\t')" read -r v c w r; ` +
		`do [ "$v" != %[2]s ] || rabbitmqctl set_permissions -p "$v" -- %[1]s "$c|"%[3]s "$w" "$r"; done`
	return Problem{
		Kind:    Permission,
		Subject: queue,
		Detail: fmt.Sprintf("user %q may not inspect queue %q, so messages for it that have qps-max-ready or a CC wait: "+
			"the user has no permission on it, or it is exclusive to another connection", user, queue),
		Mend: fmt.Sprintf(extend, shellescape.Quote(user), shellescape.Quote(vhost), shellescape.Quote("^"+regexp.QuoteMeta(queue)+"$")),
	}
}
