package wire

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestWritesGatherBehindAStalledOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, network := io.Pipe()
		o := newOutbox(network)
		defer o.stop(net.ErrClosed) // and synctest fails if the goroutine stays
		for _, text := range []string{"first", "a", "b", "c"} {
			_, err := io.WriteString(o, text)
			require.NoError(t, err)
			synctest.Wait()
		}
		into := make([]byte, 100)
		for _, want := range []string{"first", "abc"} {
			n, err := peer.Read(into)
			require.NoError(t, err)
			require.Equal(t, want, string(into[:n]))
		}
	})
}

func TestALargeBufferIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox(io.Discard)
		defer o.stop(net.ErrClosed)
		for _, size := range []int{16 << 20, 1, 1} {
			_, err := o.Write(make([]byte, size))
			require.NoError(t, err)
			synctest.Wait()
			require.LessOrEqual(t, cap(o.waiting), largestKeptBuffer)
		}
	})
}

func TestAFailedWriteFailsTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, network := io.Pipe()
		broken := errors.New("broken")
		peer.CloseWithError(broken)
		o := newOutbox(network)
		_, err := io.WriteString(o, "lost")
		require.NoError(t, err)
		synctest.Wait()
		_, err = io.WriteString(o, "refused")
		require.ErrorIs(t, err, broken)
	})
}
