package rig

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"sync/atomic"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// Ports from firstPort lie below the brokers' and the ephemeral ones, so nothing takes one while it is unused.
// Chromium refuses some lower ones.
const firstPort, ports = 6700, 3300

var portsTried atomic.Int64

// listenSomewhere offers listen one address after another, and returns the first that it can use.
func listenSomewhere(t T, listen func(addr string) error) (addr string) {
	t.Helper()
	var err error
	for range ports {
		// Test processes that run side by side start far apart.
		addr = fmt.Sprint("127.0.0.1:", firstPort+(997*os.Getpid()+int(portsTried.Add(1)))%ports)
		if err = listen(addr); err == nil {
			break
		}
	}
	require.NoError(t, err)
	return addr
}

// FreeAddr is a loopback address that nothing listens on.
func FreeAddr(t T) string {
	t.Helper()
	return listenSomewhere(t, func(addr string) error {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return err
		}
		return listener.Close()
	})
}

// At returns the URL with another host and port.
func At(rawURL, addr string) string { return editURL(rawURL, func(u *url.URL) { u.Host = addr }) }

// Proxy puts a running toxiproxy in front of a URL's host, and returns the URL through it.
// Stop cuts its connections and refuses new ones, until Start.
func Proxy(t T, rawURL string) (*toxiproxy.Proxy, string) {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	var proxy *toxiproxy.Proxy
	// A port that has just been probed may still be open in a child that is being started.
	listenSomewhere(t, func(addr string) error {
		proxy = toxiproxy.NewProxy(server, UniqueName(), addr, parseURL(rawURL).Host)
		return proxy.Start()
	})
	t.Cleanup(proxy.Stop)
	return proxy, At(rawURL, proxy.Listen)
}
