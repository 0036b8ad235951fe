package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
)

type tlsFiles struct{ ca, cert, key string }

func (o Options) tlsFiles() tlsFiles {
	return tlsFiles{ca: clean(o.CAFile), cert: clean(o.CertFile), key: clean(o.KeyFile)}
}

// orFrom fills the gaps from RabbitMQ's standard URI parameters.
func (f tlsFiles) orFrom(query url.Values) tlsFiles {
	return tlsFiles{
		ca:   cmp.Or(f.ca, query.Get("cacertfile")),
		cert: cmp.Or(f.cert, query.Get("certfile")),
		key:  cmp.Or(f.key, query.Get("keyfile")),
	}
}

// load returns settings that verify the server: against the CA file if there
// is one, and else against the system's authorities.
func (f tlsFiles) load() (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fileError("--ca-file", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--ca-file: %q holds no PEM certificate", f.ca)
		}
	}
	if f.cert == "" && f.key == "" {
		return settings, nil
	}
	if f.cert == "" || f.key == "" {
		return nil, errors.New("give --cert-file and --key-file together; they may name the same file")
	}
	cert, err := os.ReadFile(f.cert)
	if err != nil {
		return nil, fileError("--cert-file", err)
	}
	key, err := os.ReadFile(f.key)
	if err != nil {
		return nil, fileError("--key-file", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--cert-file and --key-file must be a PEM certificate and its unencrypted key: %w", err)
	}
	settings.Certificates = []tls.Certificate{pair}
	return settings, nil
}
