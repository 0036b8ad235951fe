package audit

import (
	"context"
	"fmt"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const (
	// A removed binding stays a problem, since whoever made it will make it again.
	removedStandsFor = time.Hour
	// Each refusal leaves a line in the broker's log.
	retryRefusedAfter = 10 * time.Second
)

// bindingCheck removes stray bindings, through which messages go round the limiter.
type bindingCheck struct {
	api   *mgmt.Client
	board *problem.Board
	// refused has, by subject, when to try again those that could not be removed.
	refused map[string]time.Time
}

func (c *bindingCheck) run(ctx context.Context) error {
	found, err := c.api.StrayBindings(ctx)
	if err != nil {
		return err
	}
	strays := map[string][]mgmt.Binding{}
	for _, b := range found {
		subject := fmt.Sprintf("%s %q is bound to %s", b.DestinationType, b.Destination, b.Source)
		strays[subject] = append(strays[subject], b)
	}
	for subject := range c.refused {
		if strays[subject] == nil {
			c.board.Clear(problem.StrayBinding, subject)
			delete(c.refused, subject)
		}
	}
	for subject, bindings := range strays {
		if ctx.Err() == nil && time.Now().After(c.refused[subject]) {
			c.remove(ctx, subject, bindings)
		}
	}
	return ctx.Err()
}

func (c *bindingCheck) remove(ctx context.Context, subject string, bindings []mgmt.Binding) {
	var failure error
	var urls []string
	for _, b := range bindings {
		urls = append(urls, c.api.BindingURL(b))
		if failure == nil {
			failure = c.api.Unbind(ctx, b)
		}
	}
	p := problem.Problem{
		Kind: problem.StrayBinding, Subject: subject,
		// rabbitmqctl cannot unbind, and the two versions of rabbitmqadmin share no syntax.
		Mend: `curl -fsS -u "$ADMIN_USER" -X DELETE ` + shellescape.QuoteCommand(urls),
	}
	b := bindings[0]
	switch {
	case failure == nil:
		delete(c.refused, subject)
		p.Until = time.Now().Add(removedStandsFor)
		p.Detail = fmt.Sprintf("%s %q was bound to %s, where it gets copies of messages with no limit: "+
			"the binding has been removed, but stop the application from making it again", b.DestinationType, b.Destination, b.Source)
	case ctx.Err() != nil:
		return
	default:
		c.refused[subject] = time.Now().Add(retryRefusedAfter)
		p.Detail = subject + ", where it gets copies of messages with no limit, and rabbit-qps could not remove the binding, " +
			"which takes write permission on the " + b.DestinationType
	}
	c.board.Raise(p)
}

func (c *bindingCheck) withdraw() {
	for subject := range c.refused {
		c.board.Clear(problem.StrayBinding, subject)
	}
	clear(c.refused)
}
