package rig

import (
	"net"
	"net/url"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// FreeAddr is a loopback address that nothing listens on.
func FreeAddr(t T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// At returns the URL with another host and port.
func At(rawURL, addr string) string { return editURL(rawURL, func(u *url.URL) { u.Host = addr }) }

// Proxy puts a running toxiproxy in front of a URL's host, and returns the URL through it.
// Stop cuts its connections and refuses new ones, until Start.
func Proxy(t T, rawURL string) (*toxiproxy.Proxy, string) {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, UniqueName(), "127.0.0.1:0", parseURL(rawURL).Host)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return proxy, At(rawURL, proxy.Listen)
}
