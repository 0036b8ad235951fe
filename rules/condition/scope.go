package condition

import (
	"time"

	"github.com/expr-lang/expr/vm"
	amqp "github.com/rabbitmq/amqp091-go"
)

// Scope is one message as expressions see it. It serves one goroutine at a
// time, and is meant to be used again for the next message.
type Scope struct {
	delivery *amqp.Delivery
	now      time.Time
	// serial numbers the messages, so that moving on clears no slot.
	serial uint64
	slots  []slot
}

// slot is where one operand keeps its value, so that none is allocated.
type slot struct {
	// keptFor is the serial of the message for which the value stays good.
	keptFor uint64
	value   value
	machine *vm.VM
}

// Reset points the scope at a message, which it reads and never changes.
func (s *Scope) Reset(d *amqp.Delivery, now time.Time) {
	s.delivery, s.now = d, now
	s.serial++
}

// operand is a compiled expression of any type.
type operand struct {
	constant *value
	slot     int
	compute  func(*Scope) value
	// keep is true if the value depends only on the message.
	keep bool
	// checkLiteral, if set, says why a literal makes no sense compared with this operand.
	checkLiteral func(*value) string
}

func constant(v value) *operand {
	v.settle()
	return &operand{constant: &v}
}

// in gives the operand's value, which is good until it is next asked for.
func (o *operand) in(s *Scope) *value {
	if o.constant != nil {
		return o.constant
	}
	if at := &s.slots[o.slot]; at.keptFor == s.serial {
		return &at.value
	}
	return o.fill(s)
}

func (o *operand) fill(s *Scope) *value {
	at := &s.slots[o.slot]
	at.value = o.compute(s)
	if o.keep {
		at.keptFor = s.serial
	}
	return &at.value
}

// bind gives a value to a variable: a let, or a predicate's #.
func (o *operand) bind(s *Scope, v value) {
	at := &s.slots[o.slot]
	at.value, at.keptFor = v, s.serial
}
