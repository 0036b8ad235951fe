package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func connecting(urls ...string) Options { return Options{Connection: urls} }

func mustNew(t *testing.T, options Options) Config {
	t.Helper()
	cfg, err := New(options)
	require.NoError(t, err)
	return cfg
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestDefaults(t *testing.T) {
	guest := Account{"guest", "guest"}
	require.Equal(t, Config{
		Nodes:          []Node{{Account: guest, Address: "localhost:5672", Vhost: "/", Mechanism: Plain, Heartbeat: 5 * time.Second, ConnectTimeout: 5 * time.Second}},
		Management:     []Endpoint{{Account: guest, URL: "http://localhost:15672"}},
		QueueType:      Auto,
		MaxMessageSize: 16 << 20,
		MaxKeyQueues:   32,
	}, mustNew(t, connecting("amqp://localhost")))

	secure := mustNew(t, connecting("amqps://u:p@[::1]/v"))
	require.Equal(t, "[::1]:5671", secure.Nodes[0].Address)
	require.Equal(t, "https://[::1]:15671", secure.Management[0].URL)
	require.Equal(t, "::1", secure.Management[0].TLS.ServerName)
	require.False(t, secure.Nodes[0].TLS.InsecureSkipVerify)
}

func TestEveryFormOfAConnectionMeansTheSame(t *testing.T) {
	want := mustNew(t, connecting("amqp://u:p@host:5672/%2F"))
	for _, text := range []string{
		"amqp://u:p@host", "amqp://u:p@host/", "amqp://u:p@host//", "AMQP://u:p@host:/%2f",
		" amqp://u:p@host\r\n", `"amqp://u:p@host"`, "' amqp://u:p@host ',", "amqp://%75:%70@host",
		"amqp://u:p@host?frameMax=0x1000&channelMax=0&locale=en_US&heartbeat=5",
	} {
		require.Equal(t, want, mustNew(t, connecting(text)), text)
	}
	require.Equal(t, 30*time.Second, mustNew(t, connecting("amqp://host?heartbeat=30")).Nodes[0].Heartbeat)
	require.Equal(t, "a/b c", mustNew(t, connecting("amqp://host/a%2Fb c")).Vhost())
}

func TestEveryFormOfAListMeansTheSame(t *testing.T) {
	want := mustNew(t, connecting("amqp://u:p%2C%20%40%5E@a", "amqp://u:p%2C%20%40%5E@b"))
	require.Len(t, want.Management, 2)
	const a, b = "amqp://u:p, @^@a", "amqp://u:p, @^@b"
	for _, form := range []string{"%s,%s", "%s, %s,", "%s\n%s\n", `"%s,%s"`, `'%s', '%s'`} {
		require.Equal(t, want, mustNew(t, connecting(fmt.Sprintf(form, a, b))), form)
	}
}

func TestManagementURLs(t *testing.T) {
	amqp, own := Account{"u", "p"}, Account{"m", "q"}
	for text, want := range map[string]Endpoint{
		"http://h:15672":            {Account: amqp, URL: "http://h:15672"},
		"http://h:15672/":           {Account: amqp, URL: "http://h:15672"},
		"http://m:q@h:15672/api":    {Account: own, URL: "http://h:15672"},
		"http://u@h:15672/api/":     {Account: amqp, URL: "http://h:15672"},
		"http://h:15672/#/queues":   {Account: amqp, URL: "http://h:15672"},
		" 'http://m:q@h/mq/api/' ":  {Account: own, URL: "http://h/mq"},
		"http://h/my%20rabbitapi//": {Account: amqp, URL: "http://h/my%20rabbitapi"},
	} {
		cfg := mustNew(t, Options{Connection: []string{"amqp://u:p@h"}, Management: []string{text}})
		require.Equal(t, []Endpoint{want}, cfg.Management, text)
	}
}

func TestCredentialsFromFiles(t *testing.T) {
	cfg := mustNew(t, Options{
		Connection:   []string{"amqp://old:old@h"},
		Management:   []string{"http://a", "http://m:q@b"},
		UsernameFile: file(t, "\uFEFFuser \r\n"),
		PasswordFile: file(t, " 'p/w%' \n\n"),
	})
	want := Account{"user", " 'p/w%' "}
	require.Equal(t, want, cfg.Nodes[0].Account)
	require.Equal(t, want, cfg.Management[0].Account)
	require.Equal(t, Account{"m", "q"}, cfg.Management[1].Account)
}

func TestOtherOptions(t *testing.T) {
	cfg := mustNew(t, Options{
		Connection: []string{"amqp://h"}, Namespace: " eu-1\n", QueueType: `"Quorum"`,
		Listen: "8080", MaxMessageSize: "1.5 mib", KeepSent: " 10 ",
	})
	require.Equal(t, "eu-1", cfg.Namespace)
	require.Equal(t, Quorum, cfg.QueueType)
	require.Equal(t, "127.0.0.1:8080", cfg.Listen)
	require.Equal(t, 3<<19, cfg.MaxMessageSize)
	require.Equal(t, 10, cfg.KeepSent)
}

func TestBadURLsNeverShowThePassword(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "is required",
		"u:s3cret@h":                           "begins amqp://",
		"http://u:s3cret@h":                    "begins amqp://",
		"amqp://u:s3cret":                      "cannot read the host",
		"amqp://u:s3cret@h:99999":              "cannot read the host",
		"amqp://u:s3cret@a:5672,b:5672":        "each URL in full",
		"amqp://u:123/s3cret@h":                "percent-encode",
		"amqp://u:s3cret#@h":                   "percent-encode",
		"amqp://u:s3cret%@h":                   "percent-encode",
		"amqp://u:s3cret@h?heartbeat=-1":       "heartbeat",
		"amqp://u:s3cret@a,amqp://b":           "URL 2 of 2: give every node",
		"amqp://h?auth_mechanism=EXTERNAL":     "--cert-file",
		"amqp://h/" + strings.Repeat("v", 256): "255 bytes",
	} {
		_, err := New(connecting(text))
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{Management: []string{"h:15672"}}, "--management"},
		{Options{Management: []string{"http:///api"}}, "--management"},
		{Options{Namespace: "EU"}, "--namespace"},
		{Options{Namespace: "a_b"}, "--namespace"},
		{Options{Namespace: "a-"}, "--namespace"},
		{Options{Namespace: "amqp://u:s3cret@h"}, "--namespace"},
		{Options{QueueType: "stream"}, "--queue-type"},
		{Options{Listen: "localhost"}, "--listen"},
		{Options{MaxMessageSize: "1,5MiB"}, "--max-message-size"},
		{Options{MaxMessageSize: "1.000"}, "--max-message-size"},
		{Options{MaxMessageSize: "0"}, "--max-message-size"},
		{Options{MaxMessageSize: "1GiB"}, "--max-message-size"},
		{Options{KeepSent: "-1"}, "--keep-sent"},
		{Options{PasswordFile: "s3cret"}, "--password-file"},
		{Options{PasswordFile: file(t, "\n")}, "exactly one line"},
		{Options{PasswordFile: file(t, "u\ns3cret\n")}, "exactly one line"},
		{Options{CAFile: "ca.pem"}, "need TLS"},
		{Options{Management: []string{"https://h"}, CAFile: file(t, "text")}, "no PEM certificate"},
		{Options{Management: []string{"https://h"}, CertFile: "cert.pem"}, "together"},
		{Options{Management: []string{"https://h"}, CertFile: file(t, "x"), KeyFile: file(t, "s3cret")}, "unencrypted key"},
	} {
		c.options.Connection = []string{"amqp://h"}
		_, err := New(c.options)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAConfigDoesNotPrintItsPassword(t *testing.T) {
	cfg := mustNew(t, connecting("amqp://u:s3cret@h"))
	encoded, err := json.Marshal(cfg.Nodes[0].Account)
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprintf("%v %+v %#v %s", cfg, cfg, cfg, encoded), "s3cret")
}

func TestRedact(t *testing.T) {
	for _, password := range []string{"p", "1/2@3", "two words"} {
		require.Equal(t, "bad amqp://u:xxxxx@h/v", Redact("bad amqp://u:"+password+"@h/v"))
	}
	for _, text := range []string{`http://h:15672 refused "me@corp"`, "http://[::1]:15672 is rabbit@h", "at http://h: ask rabbit@h"} {
		require.Equal(t, text, Redact(text))
	}
}

func TestAsChangesOnlyACopy(t *testing.T) {
	cfg := mustNew(t, connecting("amqp://u:p@h/v"))
	cfg.Nodes[0].Mechanism = External
	require.Equal(t, mustNew(t, connecting("amqp://other:q@h/v")), cfg.As("other", "q"))
	require.Empty(t, cfg.User())
	require.Equal(t, "u", cfg.Management[0].User)
}

func TestLogger(t *testing.T) {
	var out bytes.Buffer
	log, err := NewLogger(&out, "WARNING", "json")
	require.NoError(t, err)
	log.Info("hidden")
	log.Warn("shown")
	var line struct{ Msg string }
	require.NoError(t, json.Unmarshal(out.Bytes(), &line))
	require.Equal(t, "shown", line.Msg)

	_, err = NewLogger(&out, "loud", "")
	require.ErrorContains(t, err, "--log-level")
	_, err = NewLogger(&out, "", "xml")
	require.ErrorContains(t, err, "--log-format")
}
