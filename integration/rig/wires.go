package rig

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/stretchr/testify/require"
)

// Wires gives each connection a toxiproxy of its own, so that one can fail alone.
type Wires struct {
	mu     sync.Mutex
	unused []*toxiproxy.Proxy
	// open are in use, oldest first.
	open []*toxiproxy.Proxy
}

// NewWires returns the URL through it. It takes the given number of connections, and refuses any more.
func NewWires(t T, rawURL string, connections int) (*Wires, string) {
	t.Helper()
	w := &Wires{}
	for range connections {
		proxy, _ := Proxy(t, rawURL)
		w.unused = append(w.unused, proxy)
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
	if len(w.unused) == 0 {
		return nil
	}
	proxy := w.unused[0]
	w.unused, w.open = w.unused[1:], append(w.open, proxy)
	return proxy
}

func (w *Wires) hungUp(proxy *toxiproxy.Proxy) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open = slices.DeleteFunc(w.open, func(other *toxiproxy.Proxy) bool { return other == proxy })
}

func (w *Wires) patchThrough(client net.Conn) {
	defer client.Close()
	proxy := w.take()
	if proxy == nil {
		return
	}
	server, err := net.Dial("tcp", proxy.Listen)
	if err != nil {
		w.hungUp(proxy)
		return
	}
	go func() {
		defer w.hungUp(proxy)
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

// Open is the proxies of the n oldest connections that the client has not closed, oldest first.
func (w *Wires) Open(n int) []*toxiproxy.Proxy {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.open[:n])
}

// BlackHole lets nothing more through a proxy in either direction, not even a hang-up.
func BlackHole(t T, proxy *toxiproxy.Proxy) {
	t.Helper()
	lag(t, proxy, "upstream", time.Hour)
	lag(t, proxy, "downstream", time.Hour)
}

// LagReplies holds up all that the server sends through a proxy.
func LagReplies(t T, proxy *toxiproxy.Proxy, by time.Duration) {
	t.Helper()
	lag(t, proxy, "downstream", by)
}

func lag(t T, proxy *toxiproxy.Proxy, stream string, by time.Duration) {
	t.Helper()
	toxic := fmt.Sprintf(`{"type": "latency", "stream": %q, "attributes": {"latency": %d}}`, stream, by.Milliseconds())
	_, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
	require.NoError(t, err)
}
