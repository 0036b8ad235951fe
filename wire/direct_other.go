//go:build !linux

package wire

import "net"

func direct(tcp *net.TCPConn) net.Conn { return tcp }
