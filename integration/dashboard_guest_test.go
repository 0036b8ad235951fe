package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// Neither proxy adds a header, so its requests look like those of a browser on this host.
// The arguments are the proxy's address, the dashboard's, and a folder.
const (
	haproxyConf = `defaults
  mode http
  timeout connect 5s
  timeout client 50s
  timeout server 50s
listen dashboard
  bind %[1]s
  server qps %[2]s
# %[3]s
`
	nginxConf = `daemon off;
master_process off;
pid %[3]s/pid;
events {}
http {
  access_log off;
  client_body_temp_path %[3]s; proxy_temp_path %[3]s; fastcgi_temp_path %[3]s; uwsgi_temp_path %[3]s; scgi_temp_path %[3]s;
  server {
    listen %[1]s;
    location / { proxy_pass http://%[2]s; proxy_http_version 1.1; proxy_set_header Host $http_host; }
  }
}
`
)

// startProxy gives the program its configuration file as the last argument, and returns its address.
func startProxy(t *testing.T, r *rig.Rig, dashboard, conf, program string, args ...string) string {
	address, folder := rig.FreeAddr(t), t.TempDir()
	file := filepath.Join(folder, "conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, conf, address, dashboard, folder), 0o600))
	path, err := exec.LookPath(program)
	if err != nil {
		path = "/usr/sbin/" + program // Debian leaves this off an ordinary user's PATH.
	}
	r.Exec(exec.Command(path, append(args, file)...))
	rig.Await(t, rig.Patience, program, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address
}

// guestLink finds the link in what a process has printed.
func guestLink(t *testing.T, output string) (link, secret string) {
	found := regexp.MustCompile(`http://\S+/#/guest/(\w+)`).FindStringSubmatch(output)
	require.NotNil(t, found, "no guest link in %s", output)
	return found[0], found[1]
}

func TestDashboardAdmitsGuestOnlyWithItsLink(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	r.Permit("guest", rig.Everything)
	_, secret := guestLink(t, r.Start("--listen", address).Log())
	_, another := guestLink(t, r.Standby("--listen", "127.0.0.1:0").Log())
	operator := loginBody(t, r.User(rig.Everything))
	login := func(user, password, secret string) string {
		return fmt.Sprintf(`{"user": %q, "password": %q, "guest_secret": %q}`, user, password, secret)
	}

	for way, through := range map[string]string{
		"direct":  address,
		"HAProxy": startProxy(t, r, address, haproxyConf, "haproxy", "-db", "-f"),
		"nginx":   startProxy(t, r, address, nginxConf, "nginx", "-e", "stderr", "-c"),
	} {
		t.Run(way, func(t *testing.T) {
			v := newVisitor(t, through)
			for _, user := range []string{"guest", " guest "} {
				assert.Contains(t, v.expect(http.StatusUnauthorized, "login", login(user, "guest", ""), "Host", "localhost"), "needs the link")
			}
			assert.Contains(t, v.expect(http.StatusUnauthorized, "login", login("guest", "guest", another)), "another instance")
			v.expect(http.StatusUnauthorized, "status", `{}`)
			v.expect(http.StatusOK, "login", login("guest", "guest", secret))
			v.expect(http.StatusOK, "status", `{}`)
			v.expect(http.StatusOK, "login", operator)
		})
	}
	assert.Contains(t, newVisitor(t, address).expect(http.StatusUnauthorized, "login", login("guest", "mistyped", secret)), "refused the login")
}
