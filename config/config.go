// Package config turns options, as people type them, into one checked value.
// No error that it returns holds a password, or any part of a URL that could be one.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The values of Config.QueueType.
const (
	Auto    = "auto"
	Classic = "classic"
	Quorum  = "quorum"
)

// The values of options that are left out.
const (
	DefaultMaxMessageSize = "16MiB"
	DefaultKeepSent       = "0"
	DefaultMaxKeyQueues   = "32"
)

const mostKeptSent, mostKeyQueues = 100_000, 256

// Options are the raw values of the command line. An empty one is absent.
type Options struct {
	Connection, Management     []string
	CAFile, CertFile, KeyFile  string
	UsernameFile, PasswordFile string
	Namespace, QueueType       string
	Listen, Rules              string
	MaxMessageSize, KeepSent   string
	MaxKeyQueues, Version      string
}

// Config is everything that an instance needs to know.
type Config struct {
	// Nodes are one cluster's, in the order to try. There is at least one, and
	// all have the same vhost and user.
	Nodes []Node
	// Management has at least one endpoint, in the order to try.
	Management []Endpoint
	// Namespace is empty for the default installation.
	Namespace string
	// QueueType is Auto, Classic or Quorum.
	QueueType string
	// Listen is a host:port to serve HTTP on; empty opens no port.
	Listen string
	// Rules is the path of a rules file, or empty.
	Rules string
	// MaxMessageSize is the size in bytes at which a combined batch is split.
	MaxMessageSize int
	// KeepSent is how many released messages to remember for operators.
	KeepSent int
	// MaxKeyQueues is how many deep backlogs may have a queue of their own.
	MaxKeyQueues int
	// Version is the program's.
	Version string
}

// New checks the options and reads the files that they name, but for the rules.
func New(o Options) (Config, error) {
	cfg := Config{Rules: clean(o.Rules), Version: o.Version}
	var err error
	if cfg.Nodes, err = parseNodes(o); err != nil {
		return Config{}, err
	}
	if cfg.Management, err = parseEndpoints(o, cfg.Nodes); err != nil {
		return Config{}, err
	}
	if o.tlsFiles() != (tlsFiles{}) && !cfg.usesTLS() {
		return Config{}, errors.New("--ca-file, --cert-file and --key-file need TLS, which no URL asks for: use amqps:// or https://")
	}
	if cfg.Namespace, err = parseNamespace(o.Namespace); err != nil {
		return Config{}, err
	}
	if cfg.QueueType, err = oneOf("--queue-type", o.QueueType, Auto, Classic, Quorum); err != nil {
		return Config{}, err
	}
	if cfg.Listen, err = ParseListen(o.Listen); err != nil {
		return Config{}, err
	}
	if cfg.MaxMessageSize, err = parseMaxMessageSize(o.MaxMessageSize); err != nil {
		return Config{}, err
	}
	if cfg.KeepSent, err = parseCount("--keep-sent", o.KeepSent, DefaultKeepSent, mostKeptSent); err != nil {
		return Config{}, err
	}
	if cfg.MaxKeyQueues, err = parseCount("--max-key-queues", o.MaxKeyQueues, DefaultMaxKeyQueues, mostKeyQueues); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// Vhost is the one vhost that is used.
func (c Config) Vhost() string { return c.Nodes[0].Vhost }

// User is the AMQP account. It is empty when the broker takes the name from a
// client certificate.
func (c Config) User() string {
	if c.Nodes[0].Mechanism == External {
		return ""
	}
	return c.Nodes[0].User
}

// As returns the same brokers under another account. A client certificate is
// still presented, since TLS may demand one, but it no longer logs anyone in.
func (c Config) As(user, password string) Config {
	account := Account{User: user, Password: Secret(password)}
	c.Nodes, c.Management = slices.Clone(c.Nodes), slices.Clone(c.Management)
	for i := range c.Nodes {
		c.Nodes[i].Account = account
		if c.Nodes[i].Mechanism == External {
			c.Nodes[i].Mechanism = Plain
		}
	}
	for i := range c.Management {
		c.Management[i].Account = account
	}
	return c
}

func (c Config) usesTLS() bool {
	return slices.ContainsFunc(c.Nodes, func(n Node) bool { return n.TLS != nil }) ||
		slices.ContainsFunc(c.Management, func(e Endpoint) bool { return e.TLS != nil })
}

var namespacePattern = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,62}[a-z0-9])?$`)

// ValidNamespace reports whether name can be given as --namespace.
func ValidNamespace(name string) bool { return namespacePattern.MatchString(name) }

func parseNamespace(raw string) (string, error) {
	name := clean(raw)
	if name != "" && !ValidNamespace(name) {
		return "", badValue("--namespace", name, "up to 64 lower-case letters, digits and -, from a letter to a letter or digit")
	}
	return name, nil
}

// ParseListen returns the host:port that --listen means. A bare port is on loopback.
func ParseListen(raw string) (string, error) {
	address := clean(raw)
	if address == "" {
		return "", nil
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = "127.0.0.1", address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", badValue("--listen", address, "an address such as 127.0.0.1:8080, or :8080 for every interface")
	}
	return net.JoinHostPort(host, port), nil
}

func parseMaxMessageSize(raw string) (int, error) {
	text := cmp.Or(clean(raw), DefaultMaxMessageSize)
	size, err := ParseSize(text)
	if err != nil || size < 1 || size > LargestMessage {
		return 0, badValue("--max-message-size", text, "a size such as 16MiB or 500kB, up to 512MiB, with no comma")
	}
	return size, nil
}

func parseCount(option, raw, fallback string, most int) (int, error) {
	text := cmp.Or(clean(raw), fallback)
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || count > most {
		return 0, badValue(option, text, fmt.Sprintf("a whole number from 0 to %d", most))
	}
	return count, nil
}

// oneOf reads a choice in any letter case. The first choice is the default.
func oneOf(option, raw string, choices ...string) (string, error) {
	choice := cmp.Or(strings.ToLower(clean(raw)), choices[0])
	if !slices.Contains(choices, choice) {
		return "", badValue(option, clean(raw), "one of "+strings.Join(choices, ", "))
	}
	return choice, nil
}

func badValue(option, value, accepted string) error {
	return fmt.Errorf("%s is %q: use %s", option, Redact(value), accepted)
}

// clean removes the spaces and the pair of quotes that an env file or a copied
// command leaves around a value.
func clean(raw string) string {
	text := strings.TrimSpace(raw)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1:last])
	}
	return text
}
