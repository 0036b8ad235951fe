package cli

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
)

const healthTimeout = 3 * time.Second

func healthCommand() *cli.Command {
	return &cli.Command{
		Name:  "health",
		Usage: "check the instance on the --listen address, for images without curl",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "ready", Usage: "also require that it is connected to the broker, and not blocked by an alarm", EnvVars: variableFor("ready")},
		},
		Action: health,
	}
}

func health(c *cli.Context) error {
	if err := expectArgs(c, 0, 0); err != nil {
		return err
	}
	listen, err := config.ParseListen(c.String("listen"))
	if err != nil {
		return wrongUsage{err}
	}
	if listen == "" {
		return usageError("health needs the instance's address: give --listen or QPS_LISTEN, as for start")
	}
	target, state := url.URL{Scheme: "http", Host: reachable(listen), Path: "/healthz"}, "healthy"
	if c.Bool("ready") {
		target.Path, state = "/readyz", "ready"
	}
	request, err := http.NewRequestWithContext(c.Context, http.MethodGet, target.String(), nil)
	if err != nil {
		return usageError("--listen: %w", err)
	}
	// Not the default transport, which would go through HTTP_PROXY.
	client := http.Client{Timeout: healthTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("not %s: %w: check that start is running with --listen %s", state, err, listen)
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("not %s: %s answered %s", state, &target, response.Status)
	}
	_, err = fmt.Fprintln(c.App.Writer, state)
	return err
}

// reachable turns an address on every interface into one on loopback.
func reachable(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return listen
}
