package layers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// identity is a certificate for 127.0.0.1, in one PEM file with its key.
type identity struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
	file string
}

// newIdentity is an authority if it has no issuer.
func newIdentity(t *testing.T, name string, issuer *identity) *identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	id := &identity{key: key, file: filepath.Join(t.TempDir(), name+".pem"), cert: &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:        issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = id
	}
	certDER, err := x509.CreateCertificate(rand.Reader, id.cert, issuer.cert, key.Public(), issuer.key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	content := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	require.NoError(t, os.WriteFile(id.file, content, 0o600))
	return id
}

func TestTLS(t *testing.T) {
	authority := newIdentity(t, "authority", nil)
	server, amqps, https := newIdentity(t, "server", authority), rig.FreeAddr(t), rig.FreeAddr(t)
	_, httpsPort, _ := net.SplitHostPort(https)
	conf := []string{
		"listeners.ssl.1 = " + amqps, "management.ssl.ip = 127.0.0.1", "management.ssl.port = " + httpsPort,
		"auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name",
	}
	for _, listener := range []string{"ssl_options.", "management.ssl."} {
		conf = append(conf, listener+"cacertfile = "+authority.file, listener+"certfile = "+server.file, listener+"keyfile = "+server.file,
			listener+"verify = verify_peer", listener+"fail_if_no_peer_cert = true")
	}
	r := rig.NewBroker(t, rig.BrokerOptions{Conf: conf, Plugins: []string{"rabbitmq_auth_mechanism_ssl"}}).Rig()
	secure := rig.Endpoints{
		AMQP:       strings.Replace(rig.At(r.AMQP, amqps), "amqp:", "amqps:", 1),
		Management: strings.Replace(rig.At(r.Management, https), "http:", "https:", 1),
	}
	presenting := func(name string) config.Options {
		file := newIdentity(t, name, authority).file
		return config.Options{CAFile: authority.file, CertFile: file, KeyFile: file}
	}
	dialErr := func(cfg config.Config) error {
		conn, err := wire.Dial(t.Context(), cfg, "test")
		if err == nil {
			require.NoError(t, conn.Close())
		}
		return err
	}

	trusted := configFor(t, presenting("anyone"), secure)
	require.NoError(t, dialErr(trusted))
	require.NoError(t, mgmt.NewClient(trusted).Check(t.Context()))

	untrusted := configFor(t, config.Options{}, secure)
	requirePermanent(t, dialErr(untrusted), "--ca-file")
	requirePermanent(t, mgmt.NewClient(untrusted).Check(t.Context()), "--ca-file")

	// The broker hangs up straight after its alert, and a reset may overtake that.
	anonymous := configFor(t, config.Options{CAFile: authority.file}, secure)
	rig.Await(t, rig.Patience, "the AMQP alert", func() bool { return wire.Permanent(dialErr(anonymous)) })
	rig.Await(t, rig.Patience, "the HTTP alert", func() bool { return wire.Permanent(mgmt.NewClient(anonymous).Check(t.Context())) })

	withoutTLS := rig.Endpoints{AMQP: rig.At(r.AMQP, amqps)}
	requirePermanent(t, dialErr(configFor(t, config.Options{}, withoutTLS)), "amqps://")

	external := rig.Endpoints{AMQP: secure.As("nobody", "nothing").AMQP + "?auth_mechanism=external"}
	byCertificate := configFor(t, presenting(r.Username()), external)
	require.NoError(t, dialErr(byCertificate))
	requirePermanent(t, dialErr(byCertificate.As(r.Username(), "wrong")), "check the user and password")
	requirePermanent(t, dialErr(configFor(t, presenting("stranger"), external)), "add a user")
}
