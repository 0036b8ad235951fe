package rig

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/stretchr/testify/require"
)

// Wires gives each connection a toxiproxy of its own, so that one can fail alone.
type Wires struct {
	mu      sync.Mutex
	proxies []*toxiproxy.Proxy
	used    []*toxiproxy.Proxy
}

// NewWires returns the URL through it. It takes the given number of connections, and refuses any more.
func NewWires(t T, rawURL string, connections int) (*Wires, string) {
	t.Helper()
	w := &Wires{}
	for range connections {
		proxy, _ := Proxy(t, rawURL)
		w.proxies = append(w.proxies, proxy)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.patchThrough(client)
		}
	}()
	return w, At(rawURL, listener.Addr().String())
}

func (w *Wires) take() *toxiproxy.Proxy {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.used) == len(w.proxies) {
		return nil
	}
	w.used = w.proxies[:len(w.used)+1]
	return w.used[len(w.used)-1]
}

func (w *Wires) patchThrough(client net.Conn) {
	defer client.Close()
	proxy := w.take()
	if proxy == nil {
		return
	}
	server, err := net.Dial("tcp", proxy.Listen)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

// Last is the proxies of the latest n connections, oldest first.
func (w *Wires) Last(n int) []*toxiproxy.Proxy {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.used[len(w.used)-n:])
}

// BlackHole lets nothing more through a proxy in either direction, not even a hang-up.
func BlackHole(t T, proxy *toxiproxy.Proxy) {
	t.Helper()
	for _, stream := range []string{"upstream", "downstream"} {
		toxic := fmt.Sprintf(`{"type": "latency", "stream": %q, "attributes": {"latency": 3600000}}`, stream)
		_, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
		require.NoError(t, err)
	}
}
