package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

func TestOutcomeSaysWhatChangedAndWhyNot(t *testing.T) {
	for want, reply := range map[string]admin.Reply{
		"k: resumed\n":                          {},
		"k: resumed\n\"api\" is still paused\n": {Notes: []string{`"api" is still paused`}},
		"k: nothing changed\na\\x1b[2J\nb\n":    {Unchanged: true, Notes: []string{"a\x1b[2J", "b"}},
	} {
		var out strings.Builder
		require.NoError(t, writeOutcome(&out, "k", "resumed", reply))
		assert.Equal(t, want, out.String())
	}
}

func TestStatusShowsProblemsWithTheirCommands(t *testing.T) {
	text := statusText(admin.Status{Problems: []problem.Problem{
		{Detail: "rules refused:\nline 3", Mend: `rabbit-qps rules check 'my "rules".yaml'`},
	}}, "", time.Now())
	assert.Contains(t, string(text), `Problem  rules refused:\nline 3
  Run    rabbit-qps rules check 'my "rules".yaml'
`)
}
