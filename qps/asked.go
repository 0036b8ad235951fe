package qps

import "github.com/rabbit-qps/rabbit-qps/qps/header"

// What messages ask for, under the names that this package uses.
type (
	Spec  = header.Spec
	Pace  = header.Pace
	Claim = header.Claim
	Route = header.Route
)

const longestDebt = header.LongestDebt
