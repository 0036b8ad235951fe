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

// A backlog's arguments say what it holds. They are a stored format, and all
// text, because JSON would make floats of numbers.
const (
	formatArgument   = "qps-format"
	kindArgument     = "qps-kind"
	nameArgument     = "qps-name" // base64, since a key may be any bytes
	priorityArgument = "qps-priority"
	indexArgument    = "qps-index"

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

// DeclareBacklog makes the queue Names.Backlog(id), and reports whether it was there already.
func (c *Client) DeclareBacklog(ctx context.Context, id qps.QueueID, queueType string) (existed bool, err error) {
	name := c.names.Backlog(id)
	settings := rabbithole.QueueSettings{Type: queueType, Durable: true, Arguments: backlogArguments(id, queueType)}
	err = c.call(ctx, request{action: "declare queue " + name, timeout: requestTimeout}, func(api *rabbithole.Client) error {
		response, err := api.DeclareQueue(c.vhost, name, settings)
		existed = err == nil && response.StatusCode != http.StatusCreated
		return closed(response, err)
	})
	return existed, err
}

func backlogArguments(id qps.QueueID, queueType string) map[string]any {
	arguments := queueArguments(queueType)
	arguments[formatArgument] = backlogFormat
	arguments[kindArgument] = kindNames[id.Kind]
	arguments[nameArgument] = base64.StdEncoding.EncodeToString([]byte(id.Name))
	arguments[priorityArgument] = strconv.Itoa(id.Priority)
	arguments[indexArgument] = strconv.Itoa(id.Index)
	return arguments
}

// backlogID reads a queue's arguments back. To pass over one that cannot be
// read would strand its messages, and let newer ones overtake them.
func (n Names) backlogID(queue string, arguments map[string]any) (qps.QueueID, error) {
	text := func(argument string) string {
		value, _ := arguments[argument].(string)
		return value
	}
	kind := slices.Index(kindNames, text(kindArgument))
	name, nameErr := base64.StdEncoding.DecodeString(text(nameArgument))
	priority, priorityErr := strconv.Atoi(text(priorityArgument))
	index, indexErr := strconv.Atoi(text(indexArgument))
	id := qps.QueueID{Kind: qps.QueueKind(kind), Name: string(name), Priority: priority, Index: index}
	if text(formatArgument) != backlogFormat || kind < 0 || errors.Join(nameErr, priorityErr, indexErr) != nil || n.Backlog(id) != queue {
		return qps.QueueID{}, wire.AsPermanent(fmt.Errorf("queue %q has arguments that this version cannot read (%s %q): run the version that made it until it is drained, or delete it", queue, formatArgument, text(formatArgument)))
	}
	return id, nil
}
