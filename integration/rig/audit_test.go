package rig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAuditCountsEachKindOfFault(t *testing.T) {
	got := Arrivals{{Key: 1, Seq: 0}, {Key: 1, Seq: 2}, {Key: 2, Seq: 0}, {Key: 1, Seq: 1}, {Key: 1, Seq: 0}}
	assert.Equal(t, Audit{Missing: 3, Duplicates: 1, Reordered: 1}, got.Audit(7))
}

func TestLimitAudits(t *testing.T) {
	for name, c := range map[string]struct {
		atMs          []int
		excess, early bool
	}{
		"on pace":                {atMs: []int{0, 1000, 2000, 3000}},
		"one held up on its way": {atMs: []int{0, 1300, 2000, 3000}},
		"a little fast":          {atMs: []int{0, 900, 1800, 2700}, early: true},
		"a burst after idling":   {atMs: []int{0, 9000, 9001, 9002}, excess: true},
	} {
		var got Arrivals
		for _, ms := range c.atMs {
			got = append(got, Arrival{At: time.Duration(ms) * time.Millisecond})
		}
		assert.Equal(t, c.excess, got.Excess(Every(time.Second), Jitter) > 0, name)
		assert.Equal(t, c.early, got.Early(Every(time.Second)) > 0, name)
	}
}
