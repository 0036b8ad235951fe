package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyMethodsForAClosedChannelAreDropped(t *testing.T) {
	open, closeOk := frameOf(methodFrame, 1, []byte{0, 20, 0, 10, 0}), frameOf(methodFrame, 1, []byte{0, 20, 0, 41})
	rollback := func(channel uint16) []byte { return frameOf(methodFrame, channel, []byte{0, 90, 0, 30}) }
	before := slices.Concat([]byte("AMQP\x00\x00\x09\x01"), open, frameOf(bodyFrame, 1, closeOk), rollback(1), closeOk)
	after := slices.Concat(rollback(2), open, rollback(1), frameOf(heartbeatFrame, 0, nil))
	written := slices.Concat(before, rollback(1), after)
	for size := 1; size <= len(written); size++ {
		var sent bytes.Buffer
		f := newFilter(&sent)
		for part := range slices.Chunk(written, size) {
			n, err := f.Write(part)
			require.NoError(t, err)
			require.Len(t, part, n)
		}
		require.Equal(t, slices.Concat(before, after), sent.Bytes(), "in writes of %d bytes", size)
	}
}
