package mgmt

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// A key queue's arguments say whose it is. They are a stored format, and all
// text, because JSON would make floats of numbers.
const (
	formatArgument     = "qps-format"
	nameArgument       = "qps-name" // base64, since a key may be any bytes
	generationArgument = "qps-generation"

	keyQueueFormat = "2"
)

// DeclareKeyQueue makes the queue Names.Queue(q).
func (c *Client) DeclareKeyQueue(ctx context.Context, q backlog.Queue, queueType string) error {
	name := c.names.Queue(q)
	settings := rabbithole.QueueSettings{Type: queueType, Durable: true, Arguments: keyQueueArguments(q, queueType)}
	return c.call(ctx, request{action: "declare queue " + name, timeout: requestTimeout}, func(api *rabbithole.Client) error {
		return closed(api.DeclareQueue(c.vhost, name, settings))
	})
}

func keyQueueArguments(q backlog.Queue, queueType string) map[string]any {
	arguments := queueArguments(queueType)
	arguments[formatArgument] = keyQueueFormat
	arguments[nameArgument] = base64.StdEncoding.EncodeToString([]byte(q.Key))
	arguments[generationArgument] = strconv.FormatInt(q.Generation, 10)
	return arguments
}

// textArguments are those of a queue's arguments that are text.
func textArguments(arguments map[string]any) map[string]string {
	texts := map[string]string{}
	for name, value := range arguments {
		if text, ok := value.(string); ok {
			texts[name] = text
		}
	}
	return texts
}

// readKeyQueue reads a queue's arguments back. To pass over one that cannot be
// read would strand its messages, and let newer ones overtake them.
func (n Names) readKeyQueue(queue string, arguments map[string]string) (backlog.Queue, error) {
	key, keyErr := base64.StdEncoding.DecodeString(arguments[nameArgument])
	generation, generationErr := strconv.ParseInt(arguments[generationArgument], 10, 64)
	q := backlog.Queue{Key: string(key), Generation: generation}
	if arguments[formatArgument] != keyQueueFormat || errors.Join(keyErr, generationErr) != nil || q.Key == "" || n.Queue(q) != queue {
		return backlog.Queue{}, wire.AsPermanent(fmt.Errorf("queue %q has arguments that this version cannot read (%s %q): run the version that made it until it is drained, or delete it", queue, formatArgument, arguments[formatArgument]))
	}
	return q, nil
}
