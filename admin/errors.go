package admin

import (
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Why a command fails.
var (
	ErrNoOwner      = errors.New("no owner is running: `rabbit-qps start` is not releasing in this vhost and namespace")
	ErrNotInstalled = errors.New("no owner has run in this vhost and namespace: check --connection and --namespace, or run `rabbit-qps start`")
	ErrNoAnswer     = errors.New("the owner did not answer in time; it may still carry out the command")
	ErrOwnerGone    = errors.New("the owner stopped before it answered: the command may or may not have been carried out; check with status, or repeat it")
	ErrBlocked      = errors.New("the broker has a memory or disk alarm and accepts nothing")
	ErrBusy         = errors.New("another command is reading the dead letters; try again when it has finished")
	ErrForbidden    = errors.New("permission refused")
	ErrInvalid      = errors.New("bad argument")

	errNoInstance = fmt.Errorf("%w; only if one was until a moment ago can it have carried out the command", ErrNoOwner)
	errNoConfirm  = errors.New("the broker did not confirm the letters in time")
	errDeadSilent = errors.New("the dead queue does not answer: check that most of its nodes are up")
)

// explain puts the broker's refusal of an action in an operator's words.
func explain(err error, action string) error {
	refusal, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok:
		return err
	case refusal.Code == amqp.AccessRefused:
		return fmt.Errorf("%w: this account may not run %s (%s)", ErrForbidden, action, Text(refusal.Reason).Shown())
	case refusal.Code == amqp.NotFound:
		return fmt.Errorf("%w (%s)", ErrNotInstalled, Text(refusal.Reason).Shown())
	default:
		return fmt.Errorf("%s: %w", action, err)
	}
}

// watchClose returns a function that says why ch closed, once it has.
func watchClose(ch *amqp.Channel) func() error {
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	return sync.OnceValue(func() error {
		if reason := <-closed; reason != nil {
			return reason
		}
		return amqp.ErrClosed
	})
}
