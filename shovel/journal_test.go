package shovel

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPurgedStateIsNeverOvercounted(t *testing.T) {
	// Five records were purged. A sixth came after the mark, and is the one that was found.
	for name, j := range map[string]*journal{"confirmed": {messages: 6}, "unconfirmed": {messages: 5, writing: true}} {
		o := &owner{lease: &lease{session: &session{Service: &Service{log: slog.New(slog.DiscardHandler)}}}, journal: j}
		o.checkState(stateMark{messages: 5}, 1)
		if j.writing {
			j.messages++
		}
		require.True(t, j.replace, name)
		require.Equal(t, 1, j.messages, name)
	}
}
