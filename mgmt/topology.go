package mgmt

import (
	"errors"
	"fmt"
	"math"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// everything is the topic pattern that matches any routing key.
const everything = "#"

// Declare makes whatever is missing of an installation, but for its key queues
// and the commands queue. Any number of instances may call it at any time.
// Once TakeOver has succeeded, pass found.TakenOver().
func Declare(conn *amqp.Connection, names Names, queueType string, found Survey) error {
	t := openTopology(conn)
	defer t.close()
	for _, queue := range names.FixedQueues() {
		arguments := queueArguments(queueType)
		if queue == names.Owner {
			arguments["x-single-active-consumer"] = true
		}
		if found.FailsOverLate(queue) {
			delete(arguments, disconnectedArgument)
		}
		t.queue(queue, arguments)
	}
	t.exchange(names.UnknownExchange, amqp.ExchangeTopic, nil)
	// Where a queue of the original's is bound, ingress beside it would have messages arrive twice.
	if !found.legacyUnknown {
		t.bind(names.Ingress, everything, names.UnknownExchange)
	}
	// Only now, or it would accept messages that have nowhere to go.
	t.exchange(names.Exchange, amqp.ExchangeHeaders, amqp.Table{"alternate-exchange": names.UnknownExchange})
	if !found.legacyUnknown && !found.legacyKeys {
		t.bindIngress(names)
	}
	t.exchange(names.Control, amqp.ExchangeDirect, nil)
	t.bind(names.Holds, HoldKey, names.Control)
	t.exchange(names.Admin, amqp.ExchangeTopic, nil)
	t.bind(names.Replay, ReplayKey, names.Admin)
	return t.err
}

// queueArguments keep a queue from dropping or withholding messages, whatever the vhost's defaults.
func queueArguments(queueType string) amqp.Table {
	// Under a policy's length limit the default is to drop the oldest.
	arguments := amqp.Table{"x-queue-type": queueType, "x-overflow": "reject-publish"}
	if queueType == config.Quorum {
		// From 4.0 the default drops a message after 20 deliveries, and on 3.x so does -1, after one.
		arguments["x-delivery-limit"] = int64(math.MaxInt32)
		// From 4.3 a dead node's consumers stay active, and keep their messages, for a minute. Every
		// queue needs this, or a new owner would release newer messages ahead of those.
		arguments[disconnectedArgument] = int64(0)
	}
	return arguments
}

// topology is a channel that skips every step after one has failed.
type topology struct {
	channel *amqp.Channel
	err     error
}

func openTopology(conn *amqp.Connection) *topology {
	channel, err := conn.Channel()
	if err != nil {
		return &topology{err: fmt.Errorf("cannot open a channel: %w", err)}
	}
	return &topology{channel: channel}
}

func (t *topology) close() {
	if t.channel != nil {
		_ = t.channel.Close()
	}
}

func (t *topology) queue(name string, arguments amqp.Table) {
	t.step("declare queue "+name, func() error {
		_, err := t.channel.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

func (t *topology) exchange(name, kind string, arguments amqp.Table) {
	t.step("declare exchange "+name, func() error {
		return t.channel.ExchangeDeclare(name, kind, true, false, false, false, arguments)
	})
}

func (t *topology) bind(queue, key, exchange string) {
	t.step("bind "+queue+" to "+exchange, func() error { return t.channel.QueueBind(queue, key, exchange, false, nil) })
}

// bindIngress routes every message to ingress, whatever else is bound: the alternate exchange gets only
// those that no binding matches. A headers binding without arguments matches all, and a message that
// reaches a queue by two bindings arrives once. The key means nothing, but the first release unbinds "".
func (t *topology) bindIngress(names Names) { t.bind(names.Ingress, everything, names.Exchange) }

func (t *topology) unbind(queue, key, exchange string) {
	t.step("unbind "+queue+" from "+exchange, func() error { return t.channel.QueueUnbind(queue, key, exchange, nil) })
}

func (t *topology) step(action string, do func() error) {
	if t.err != nil {
		return
	}
	err := do()
	if err == nil {
		return
	}
	t.err = fmt.Errorf("cannot %s: %w", action, err)
	if refusal, ok := errors.AsType[*amqp.Error](err); ok {
		switch {
		case refusal.Code == amqp.AccessRefused:
			t.err = notPermitted(action, refusal.Reason)
		case refusal.Code == amqp.ResourceLocked || isConflict(refusal.Reason):
			t.err = conflict(action, refusal.Reason)
		}
	}
}

// isConflict goes by the text, since a full queue limit has the same code and passes by itself.
func isConflict(reason string) bool { return strings.Contains(reason, "inequivalent arg") }

func conflict(action, reason string) error {
	return wire.AsPermanent(fmt.Errorf("cannot %s, which exists with other settings (%s): delete it once nothing needs it, or use another --namespace", action, reason))
}

func notPermitted(action, reason string) error {
	return wire.AsPermanent(fmt.Errorf("no permission to %s (%s): grant configure, write and read on names that match ^qps[._] with rabbitmqctl set_permissions", action, reason))
}
