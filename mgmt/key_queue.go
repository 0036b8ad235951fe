package mgmt

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// Backlog is one of the scheduler's queues, as the broker has it.
type Backlog struct {
	qps.QueueID
	// Generation keeps a quorum queue's name apart from that of one deleted earlier; 0 for a classic queue.
	Generation int64
}

// A backlog's arguments say what it holds. They are a stored format, and all
// text, because JSON would make floats of numbers.
const (
	formatArgument     = "qps-format"
	kindArgument       = "qps-kind"
	nameArgument       = "qps-name" // base64, since a key may be any bytes
	priorityArgument   = "qps-priority"
	generationArgument = "qps-generation"
	indexArgument      = "qps-index"

	backlogFormat = "1"
)

var kindNames = []string{
	qps.LineQueue:      "line",
	qps.StackQueue:     "stack",
	qps.LockOverflow:   "lock-overflow",
	qps.SharedOverflow: "shared-overflow",
	qps.DelayRung:      "delay",
	qps.Anteroom:       "anteroom",
}

// DeclareBacklog makes the queue Names.Backlog(b), and reports whether it was there already.
func (c *Client) DeclareBacklog(ctx context.Context, b Backlog, queueType string) (existed bool, err error) {
	name := c.names.Backlog(b)
	settings := rabbithole.QueueSettings{Type: queueType, Durable: true, Arguments: backlogArguments(b, queueType)}
	err = c.call(ctx, request{action: "declare queue " + name, timeout: requestTimeout}, func(api *rabbithole.Client) error {
		response, err := api.DeclareQueue(c.vhost, name, settings)
		existed = err == nil && response.StatusCode != http.StatusCreated
		return closed(response, err)
	})
	return existed, err
}

func backlogArguments(b Backlog, queueType string) map[string]any {
	arguments := queueArguments(queueType)
	arguments[formatArgument] = backlogFormat
	arguments[kindArgument] = kindNames[b.Kind]
	arguments[nameArgument] = base64.StdEncoding.EncodeToString([]byte(b.Name))
	arguments[priorityArgument] = strconv.Itoa(b.Priority)
	arguments[indexArgument] = strconv.Itoa(b.Index)
	if b.Generation != 0 {
		arguments[generationArgument] = strconv.FormatInt(b.Generation, 10)
	}
	return arguments
}

// readBacklog reads a queue's arguments back. To pass over one that cannot be
// read would strand its messages, and let newer ones overtake them.
func (n Names) readBacklog(queue string, arguments map[string]any) (Backlog, error) {
	text := func(argument string) string {
		value, _ := arguments[argument].(string)
		return value
	}
	kind := slices.Index(kindNames, text(kindArgument))
	name, nameErr := base64.StdEncoding.DecodeString(text(nameArgument))
	priority, priorityErr := strconv.Atoi(text(priorityArgument))
	index, indexErr := strconv.Atoi(text(indexArgument))
	// The name shows whether one is missing.
	generation, _ := strconv.ParseInt(text(generationArgument), 10, 64)
	b := Backlog{qps.QueueID{Kind: qps.QueueKind(kind), Name: string(name), Priority: priority, Index: index}, generation}
	if text(formatArgument) != backlogFormat || kind < 0 || errors.Join(nameErr, priorityErr, indexErr) != nil || n.Backlog(b) != queue {
		return Backlog{}, wire.AsPermanent(fmt.Errorf("queue %q has arguments that this version cannot read (%s %q): run the version that made it until it is drained, or delete it", queue, formatArgument, text(formatArgument)))
	}
	return b, nil
}
