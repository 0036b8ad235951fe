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
const firstPort, ports = 6000, 4000

var portsTried atomic.Int64

// FreeAddr is a loopback address that nothing listens on, and that it has not given before.
func FreeAddr(t T) string {
	t.Helper()
	for {
		tried := int(portsTried.Add(1))
		require.Less(t, tried, ports, "no port is free")
		// Test processes that run side by side start far apart.
		addr := fmt.Sprint("127.0.0.1:", firstPort+(997*os.Getpid()+tried)%ports)
		if listener, err := net.Listen("tcp", addr); err == nil {
			require.NoError(t, listener.Close())
			return addr
		}
	}
}

// At returns the URL with another host and port.
func At(rawURL, addr string) string { return editURL(rawURL, func(u *url.URL) { u.Host = addr }) }

// Proxy puts a running toxiproxy in front of a URL's host, and returns the URL through it.
// Stop cuts its connections and refuses new ones, until Start.
func Proxy(t T, rawURL string) (*toxiproxy.Proxy, string) {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, UniqueName(), FreeAddr(t), parseURL(rawURL).Host)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return proxy, At(rawURL, proxy.Listen)
}
