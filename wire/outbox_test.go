package wire

import (
	"bytes"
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

func TestLargeWritesArriveWholeAndLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got, want bytes.Buffer
		o := newOutbox(&got)
		defer o.stop(net.ErrClosed)
		for _, size := range []int{1, 16 << 20, chunkBytes, 1} {
			_, err := io.MultiWriter(o, &want).Write(bytes.Repeat([]byte("abc"), size/3+1))
			require.NoError(t, err)
		}
		synctest.Wait()
		require.True(t, bytes.Equal(want.Bytes(), got.Bytes()))
		require.Empty(t, o.waiting)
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
