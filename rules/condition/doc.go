// Package condition compiles expr-lang expressions over an AMQP message.
//
// expr parses and type-checks an expression, and runs its functions and
// arithmetic. Comparisons and logic become Go closures instead, for two reasons.
// expr's own raise an error on a missing header and tell 35 from "35", where
// these must be false and equal. And they are most of a rule file: as closures
// they allocate nothing, and all rules share one lookup of each header.
package condition
