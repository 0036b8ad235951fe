package integration

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// podSpec is the part of deploy/sidecar that decides whether the broker's pod is ready.
type podSpec struct {
	Containers []struct {
		Name      string
		Args      []string
		Env       []struct{ Name, Value string }
		Liveness  *struct{} `yaml:"livenessProbe"`
		Readiness *struct{} `yaml:"readinessProbe"`
		Startup   *struct{} `yaml:"startupProbe"`
		Mounts    []struct {
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct{ Secret struct{ Optional bool } }
}

func sidecarPodSpec(t *testing.T) podSpec {
	manifest, err := os.ReadFile(rig.Path(t, "deploy/sidecar/cluster.yaml"))
	require.NoError(t, err)
	var cluster struct {
		Spec struct {
			Override struct {
				StatefulSet struct {
					Spec struct{ Template struct{ Spec podSpec } }
				} `yaml:"statefulSet"`
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(manifest, &cluster))
	spec := cluster.Spec.Override.StatefulSet.Spec.Template.Spec
	require.Equal(t, "rabbit-qps", spec.Containers[1].Name)
	return spec
}

// pod runs the manifest's container as a process. Only the addresses and the secret's folder differ.
type pod struct {
	*rig.Rig
	args                    []string
	address, user, password string
	passwordFile            string
}

func newPod(t *testing.T) *pod {
	t.Parallel()
	container, secret := sidecarPodSpec(t).Containers[1], t.TempDir()
	p := &pod{Rig: rig.New(t), args: container.Args, address: rig.FreeAddr(t), passwordFile: filepath.Join(secret, "password")}
	p.password = rig.UniqueName()
	p.user = p.UserWithPassword(p.password, rig.Everything, "management").Username()
	require.NoError(t, os.WriteFile(filepath.Join(secret, "username"), []byte(p.user), 0o600))
	p.storePassword(t, p.password)

	anonymous := func(raw string) string {
		u, err := url.Parse(raw)
		require.NoError(t, err)
		u.User = nil
		return u.String()
	}
	for _, v := range container.Env {
		p.Env = append(p.Env, v.Name+"="+strings.Replace(v.Value, container.Mounts[0].Path, secret, 1))
	}
	p.Env = append(p.Env, rig.Endpoints{AMQP: anonymous(p.AMQP), Management: anonymous(p.Management)}.Env()...)
	p.Env = append(p.Env, "QPS_LISTEN="+p.address)
	return p
}

func (p *pod) storePassword(t *testing.T, password string) {
	require.NoError(t, os.WriteFile(p.passwordFile, []byte(password), 0o600))
}

// get is the status and body of a page, or nothing while the port is closed.
func (p *pod) get(path string) string {
	response, err := http.Get("http://" + p.address + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Status + "\n" + string(body)
}

const startupProblem = `rabbit_qps_problems{kind="startup"} 1`

// requireFault waits for the cause in the log and the problem in the metrics.
func (p *pod) requireFault(t *testing.T, sidecar *rig.Process, cause string) {
	t.Helper()
	sidecar.AwaitLog("keeps trying")
	sidecar.AwaitLog(cause)
	rig.Await(t, rig.Patience, "the problem in the metrics", func() bool { return strings.Contains(p.get("/metrics"), startupProblem) })
	require.Contains(t, p.get("/healthz"), "200 OK")
	require.Contains(t, p.get("/readyz"), "503")
	require.NotContains(t, sidecar.Log(), p.password)
}

func (p *pod) awaitMended(t *testing.T) {
	t.Helper()
	rig.Await(t, rig.Patience, "the sidecar to be ready", func() bool { return strings.HasPrefix(p.get("/readyz"), "200 OK") })
	metrics := p.get("/metrics")
	require.Contains(t, metrics, "rabbit_qps_connected 1")
	require.NotContains(t, metrics, startupProblem)
}

func TestSidecarManifestHasNothingThatMakesThePodUnready(t *testing.T) {
	spec := sidecarPodSpec(t)
	container := spec.Containers[1]
	require.Equal(t, []*struct{}{nil, nil, nil}, []*struct{}{container.Liveness, container.Readiness, container.Startup})
	for _, volume := range spec.Volumes {
		require.True(t, volume.Secret.Optional)
	}
}

func TestSidecarStaysUpUntilItsFaultIsMended(t *testing.T) {
	t.Parallel()
	const goodRules = "rules: [{name: slow, then: {rate: 1/h}}]"
	for cause, spoil := range map[string]func(t *testing.T, p *pod, rules string){
		"rules.yaml:1: unknown field": func(t *testing.T, _ *pod, rules string) { rewriteRules(t, rules, "rule: []") },
		"refused the login":           func(t *testing.T, p *pod, _ string) { p.storePassword(t, "wrong") },
		"--password-file names":       func(t *testing.T, p *pod, _ string) { require.NoError(t, os.Remove(p.passwordFile)) },
		"no permission": func(_ *testing.T, p *pod, _ string) {
			p.Permit(p.user, rig.Permissions{Configure: "^$", Write: ".*", Read: ".*"})
		},
	} {
		t.Run(cause, func(t *testing.T) {
			p, rules := newPod(t), ruleFile(t, goodRules)
			p.Env = append(p.Env, "QPS_RULES="+rules)
			p.MustRun("init")
			inbox, publisher := p.Inbox(rig.Destination), p.Publisher()
			for range 3 {
				publisher.Text("", amqp.Table{"qps-key": "k", "qps-delay": 0})
			}
			publisher.Flush()

			spoil(t, p, rules)
			sidecar := p.Launch(p.args...)
			p.requireFault(t, sidecar, cause)
			sidecar.Signal(syscall.SIGHUP)
			inbox.Expect(0)

			rewriteRules(t, rules, goodRules)
			p.storePassword(t, p.password)
			p.Permit(p.user, rig.Everything)
			p.awaitMended(t)
			inbox.Expect(1)
			sidecar.Stop()
		})
	}
}

func TestSidecarTakesUpAChangedPassword(t *testing.T) {
	p := newPod(t)
	sidecar := p.Launch(p.args...)
	sidecar.AwaitLog("releasing")
	p.password = rig.UniqueName()
	p.API("PUT", "users/"+p.user, map[string]string{"password": p.password, "tags": "management"}, nil)
	rig.Await(t, rig.Patience, "the sidecar to lose its connection", func() bool {
		p.API("DELETE", "connections/username/"+p.user, nil, nil)
		return strings.Contains(sidecar.Log(), "keeps trying")
	})
	p.requireFault(t, sidecar, "refused the login")
	p.storePassword(t, p.password)
	sidecar.AwaitLogCount("releasing", 2)
	p.awaitMended(t)
}

func TestSidecarStaysUpWithABadOption(t *testing.T) {
	t.Parallel()
	for cause, mistake := range map[string]struct{ env, args []string }{
		"--keep-sent is":            {env: []string{"QPS_KEEP_SENT=many", "QPS_LOG_LEVEL=error"}},
		"--log-format is":           {env: []string{"QPS_LOG_FORMAT=xml"}},
		"unknown option --rulez":    {args: []string{"--rulez=rules.yaml"}},
		"wrong number of arguments": {args: []string{"rules.yaml"}},
	} {
		t.Run(cause, func(t *testing.T) {
			p := newPod(t)
			p.Env = append(p.Env, mistake.env...)
			sidecar := p.Launch(slices.Concat(p.args, mistake.args)...)
			p.requireFault(t, sidecar, cause)
			sidecar.Stop()
			require.Empty(t, p.QueueNames("qps_"))
			require.Equal(t, 2, p.Run(append([]string{"start"}, mistake.args...)...).Code)
		})
	}
}

func TestSidecarWaitsForItsPort(t *testing.T) {
	p := newPod(t)
	taken, err := net.Listen("tcp", p.address)
	require.NoError(t, err)
	sidecar := p.Launch(p.args...)
	sidecar.AwaitLog("address already in use")
	require.NoError(t, taken.Close())
	p.awaitMended(t)
}
