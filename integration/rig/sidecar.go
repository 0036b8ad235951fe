package rig

import (
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Exec starts any program with the sidecar's environment.
func (r *Rig) Exec(cmd *exec.Cmd) *Process {
	r.t.Helper()
	// The race detector would otherwise sleep for a second at each exit.
	cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0"}, r.Sidecar.Env(), r.Env, cmd.Env)
	return spawn(r.t, cmd, false)
}

func (r *Rig) binary() string {
	if r.release != "" {
		return r.release
	}
	return Binary(r.t)
}

// Launch starts rabbit-qps with the arguments, and waits for nothing.
func (r *Rig) Launch(args ...string) *Process {
	r.t.Helper()
	return r.Exec(exec.Command(r.binary(), args...))
}

// Start runs "rabbit-qps start" with the options, and waits until it is releasing.
func (r *Rig) Start(options ...string) *Process {
	r.t.Helper()
	p := r.Standby(options...)
	p.AwaitLog("releasing")
	return p
}

// Standby runs "rabbit-qps start" with the options, and waits until it is connected.
func (r *Rig) Standby(options ...string) *Process {
	r.t.Helper()
	p := r.Launch(append([]string{"start"}, options...)...)
	p.AwaitLog("standing by")
	return p
}

// Run runs a rabbit-qps command to its end.
func (r *Rig) Run(args ...string) Result {
	r.t.Helper()
	return r.Launch(args...).Wait()
}

// RunWithInput is Run with text on standard input.
func (r *Rig) RunWithInput(input string, args ...string) Result {
	r.t.Helper()
	cmd := exec.Command(r.binary(), args...)
	cmd.Stdin = strings.NewReader(input)
	return r.Exec(cmd).Wait()
}

// MustRun runs a rabbit-qps command that has to succeed, and returns its standard output.
func (r *Rig) MustRun(args ...string) string {
	r.t.Helper()
	return r.Launch(args...).Output()
}
