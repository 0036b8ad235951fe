package config

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"strings"
)

// Endpoint is one broker's management API.
type Endpoint struct {
	Account
	// URL has no credentials, no /api and no trailing slash.
	URL string
	// TLS is nil for http://.
	TLS *tls.Config
}

// String is the endpoint's URL, for messages.
func (e Endpoint) String() string { return e.URL }

func parseEndpoints(o Options, nodes []Node) ([]Endpoint, error) {
	var endpoints []Endpoint
	urls := splitURLs(o.Management)
	if len(urls) == 0 {
		for _, node := range nodes {
			endpoints = append(endpoints, defaultEndpoint(node))
		}
	}
	for i, text := range urls {
		endpoint, err := parseEndpoint(text, nodes[0].Account, o.tlsFiles())
		if err != nil {
			return nil, urlError("--management", i, len(urls), err)
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

func defaultEndpoint(node Node) Endpoint {
	scheme, port := "http", "15672"
	if node.TLS != nil {
		scheme, port = "https", "15671"
	}
	host, _, _ := net.SplitHostPort(node.Address)
	base := url.URL{Scheme: scheme, Host: net.JoinHostPort(host, port)}
	return Endpoint{Account: node.Account, URL: base.String(), TLS: node.TLS}
}

// parseEndpoint takes the API's URL or the web console's, as a browser shows it.
func parseEndpoint(text string, amqp Account, files tlsFiles) (Endpoint, error) {
	parsed, account, err := parseURL(text, "http", "https")
	if err != nil {
		return Endpoint{}, err
	}
	if parsed.Hostname() == "" {
		return Endpoint{}, errBadHost
	}
	prefix := strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), "/api")
	base := url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: strings.TrimRight(prefix, "/")}
	endpoint := Endpoint{
		Account: Account{User: cmp.Or(account.User, amqp.User), Password: cmp.Or(account.Password, amqp.Password)},
		URL:     base.String(),
	}
	if parsed.Scheme == "https" {
		endpoint.TLS, err = files.load()
	}
	return endpoint, err
}
