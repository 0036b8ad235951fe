package dashboard

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func arrivedAt(r *http.Request, local string) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(local))))
}

func localRequest() *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://localhost:8080/api/login", nil)
	r.RemoteAddr = "127.0.0.1:50000"
	r.Header.Set("Origin", "http://localhost:8080")
	return arrivedAt(r, "127.0.0.1:8080")
}

func TestGuestGetsInFromThisHost(t *testing.T) {
	for _, host := range []string{"localhost:8080", "LOCALHOST", "127.0.0.1:8080", "[::1]:8080"} {
		r := localRequest()
		r.Host = host
		assert.True(t, admits(r, "guest"), host)
	}
}

func TestGuestIsKeptOutFromElsewhere(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"a remote browser":         func(r *http.Request) { r.RemoteAddr = "192.0.2.1:50000" },
		"a service mesh":           func(r *http.Request) { *r = *arrivedAt(r, "192.0.2.2:8080") },
		"a rebound name":           func(r *http.Request) { r.Host = "rebound.example:8080" },
		"a name that looks local":  func(r *http.Request) { r.Host = "localhost.example" },
		"a proxy that says so":     func(r *http.Request) { r.Header.Set("X-Forwarded-For", "127.0.0.1") },
		"a proxy that resets Host": func(r *http.Request) { r.Header.Set("Origin", "https://qps.example") },
		"a proxy with HTTP/1.0":    func(r *http.Request) { r.ProtoMinor = 0 },
	} {
		r := localRequest()
		change(r)
		for _, guest := range []string{"guest", "Guest", " guest "} {
			assert.False(t, admits(r, guest), name)
		}
		assert.True(t, admits(r, "operator"), name)
	}
}
