package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// directConn reads and writes without telling Go's scheduler, which is safe
// because the socket never blocks. Telling it wakes the runtime's monitor thread
// for each message that finds the process idle: a third of that message's cost.
type directConn struct {
	net.Conn
	raw syscall.RawConn
}

func direct(tcp *net.TCPConn) net.Conn {
	// This fails only for a nil connection.
	raw, _ := tcp.SyscallConn()
	return directConn{tcp, raw}
}

func (c directConn) Read(p []byte) (int, error) {
	n, err := transfer(c.raw.Read, syscall.SYS_READ, "read", p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (c directConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = transfer(c.raw.Write, syscall.SYS_WRITE, "write", p[written:])
		written += n
	}
	return written, err
}

// transfer makes one system call that moves bytes, once the socket is ready for it.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, name string, p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, os.NewSyscallError(name, errno)
	}
	return int(n), nil
}
