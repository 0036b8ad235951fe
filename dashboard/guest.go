package dashboard

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// proxyHeaders show that a request was passed on from somewhere else.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// admits reports whether the sender of r may use an account. RabbitMQ lets
// guest in from loopback only, but beside the broker every login that we pass
// on comes from loopback, so we must apply that rule to the browser.
func admits(r *http.Request, user string) bool {
	return !strings.EqualFold(strings.TrimSpace(user), "guest") || fromThisHost(r)
}

func fromThisHost(r *http.Request) bool {
	// A service mesh connects from a loopback address to the pod's own.
	local, known := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if !known || !isLoopback(local.String()) || !isLoopback(r.RemoteAddr) {
		return false
	}
	// An unconfigured nginx adds no header, but speaks HTTP/1.0, which no browser does.
	if !r.ProtoAtLeast(1, 1) || slices.ContainsFunc(proxyHeaders, func(name string) bool { return len(r.Header.Values(name)) > 0 }) {
		return false
	}
	// A page whose own name was rebound to 127.0.0.1 still sends that name.
	if origin := r.Header.Get("Origin"); origin != "" {
		if page, err := url.Parse(origin); err != nil || !isLoopback(page.Host) {
			return false
		}
	}
	return isLoopback(r.Host)
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
