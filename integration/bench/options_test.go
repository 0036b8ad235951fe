package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEverySuiteReadsAndTakesOverrides(t *testing.T) {
	for name, lines := range suites {
		p, err := readPlan([]string{"-keys", "7", name})
		require.NoError(t, err, name)
		require.Len(t, p.cases, len(lines))
		for _, c := range p.cases {
			assert.Equal(t, 7, c.keys, c.line)
		}
	}
}

func TestSummaryIsTheMedianFigureAndTheWorstFault(t *testing.T) {
	runs := []figures{{perSecond: 30, missing: 0}, {perSecond: 10, missing: 4}, {failed: 1}, {perSecond: 11, missing: 0}}
	assert.Equal(t, figures{perSecond: 11, missing: 4, failed: 1}, summarize(runs))
}
