package wire

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	dialed, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err = listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = dialed.Close(), far.Close() })
	near, _ = dialed.(*net.TCPConn)
	return near, far
}

func TestDirectCarriesMoreThanTheKernelBuffers(t *testing.T) {
	near, far := tcpPair(t)
	sent := bytes.Repeat([]byte("0123456789a"), 2<<20)
	go func() {
		n, err := direct(near).Write(sent)
		assert.NoError(t, err)
		assert.Equal(t, len(sent), n)
		assert.NoError(t, near.Close())
	}()
	got, err := io.ReadAll(direct(far))
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got))
}

func TestDirectEndsLikeAnyConnection(t *testing.T) {
	for want, end := range map[error]func(near, far *net.TCPConn){
		os.ErrDeadlineExceeded: func(near, _ *net.TCPConn) { _ = near.SetReadDeadline(time.Now()) },
		net.ErrClosed:          func(near, _ *net.TCPConn) { _ = near.Close() },
		syscall.ECONNRESET:     func(_, far *net.TCPConn) { _, _ = far.SetLinger(0), far.Close() },
	} {
		near, far := tcpPair(t)
		time.AfterFunc(10*time.Millisecond, func() { end(near, far) })
		_, err := direct(near).Read(make([]byte, 1))
		require.ErrorIs(t, err, want)
	}
}
