package rig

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
)

// Identity is a certificate for 127.0.0.1.
type Identity struct {
	// File holds it in PEM, with its key.
	File string

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewIdentity makes an authority if there is no issuer.
func NewIdentity(t *testing.T, name string, issuer *Identity) *Identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	id := &Identity{key: key, File: filepath.Join(t.TempDir(), name+".pem"), cert: &x509.Certificate{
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
	require.NoError(t, os.WriteFile(id.File, content, 0o600))
	return id
}

// TLSListeners returns the rabbitmq.conf lines for AMQP and management ports that demand
// a client certificate from the authority, and a function that points endpoints at those ports.
func TLSListeners(t *testing.T, authority *Identity) (conf []string, secured func(Endpoints) Endpoints) {
	t.Helper()
	server, amqps, https := NewIdentity(t, "server", authority), FreeAddr(t), FreeAddr(t)
	_, httpsPort, _ := net.SplitHostPort(https)
	conf = []string{"listeners.ssl.1 = " + amqps, "management.ssl.ip = 127.0.0.1", "management.ssl.port = " + httpsPort}
	for _, listener := range []string{"ssl_options.", "management.ssl."} {
		conf = append(conf, listener+"cacertfile = "+authority.File, listener+"certfile = "+server.File, listener+"keyfile = "+server.File,
			listener+"verify = verify_peer", listener+"fail_if_no_peer_cert = true")
	}
	return conf, func(e Endpoints) Endpoints {
		return Endpoints{
			AMQP:       strings.Replace(At(e.AMQP, amqps), "amqp:", "amqps:", 1),
			Management: strings.Replace(At(e.Management, https), "http:", "https:", 1),
		}
	}
}
