package layers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

func TestTLS(t *testing.T) {
	authority := rig.NewIdentity(t, "authority", nil)
	conf, secured := rig.TLSListeners(t, authority)
	conf = append(conf, "auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name")
	r := rig.NewBroker(t, rig.BrokerOptions{Conf: conf, Plugins: []string{"rabbitmq_auth_mechanism_ssl"}}).Rig()
	secure := secured(r.Endpoints)
	presenting := func(name string) config.Options {
		file := rig.NewIdentity(t, name, authority).File
		return config.Options{CAFile: authority.File, CertFile: file, KeyFile: file}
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
	anonymous := configFor(t, config.Options{CAFile: authority.File}, secure)
	rig.Await(t, rig.Patience, "the AMQP alert", func() bool { return wire.Permanent(dialErr(anonymous)) })
	rig.Await(t, rig.Patience, "the HTTP alert", func() bool { return wire.Permanent(mgmt.NewClient(anonymous).Check(t.Context())) })

	withoutTLS := rig.Endpoints{AMQP: strings.Replace(secure.AMQP, "amqps:", "amqp:", 1)}
	requirePermanent(t, dialErr(configFor(t, config.Options{}, withoutTLS)), "amqps://")

	external := rig.Endpoints{AMQP: secure.As("nobody", "nothing").AMQP + "?auth_mechanism=external"}
	byCertificate := configFor(t, presenting(r.Username()), external)
	require.NoError(t, dialErr(byCertificate))
	requirePermanent(t, dialErr(byCertificate.As(r.Username(), "wrong")), "check the user and password")
	requirePermanent(t, dialErr(configFor(t, presenting("stranger"), external)), "add a user")
}
