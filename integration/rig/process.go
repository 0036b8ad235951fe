package rig

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// Process is a running program. It is killed when the test ends. A data race
// or a crash in it fails the test, and a failed test shows its log.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

var goFailure = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// spawn starts a command. Its log is its standard error, and with mergeOutput its standard output too.
func spawn(t T, cmd *exec.Cmd, mergeOutput bool) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if mergeOutput {
		cmd.Stdout = cmd.Stderr
	}
	cmd.SysProcAttr = dieWithParent()
	cmd.WaitDelay = time.Second // its children may keep the pipes open
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	log := p.Log()
	if at := goFailure.FindStringIndex(log); at != nil {
		p.t.Errorf("process %d crashed or has a data race:\n%.8000s", p.PID(), log[at[0]:])
	}
	if p.t.Failed() && log != "" {
		const shown = 6000
		p.t.Logf("the end of the log of process %d:\n%s", p.PID(), log[max(0, len(log)-shown):])
	}
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log is its standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Stdout is its standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// AwaitLog waits until the log contains the text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	p.AwaitLogCount(text, 1)
}

// AwaitLogCount waits until the log contains the text n times.
func (p *Process) AwaitLogCount(text string, n int) {
	p.t.Helper()
	logged := func() bool { return strings.Count(p.Log(), text) >= n }
	poll(3*Patience, 10*time.Millisecond, func() bool { return logged() || !p.Running() })
	require.True(p.t, logged(), "process %d did not log %q %d time(s); still running: %v", p.PID(), text, n, p.Running())
}

// Signal sends the process a signal.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Kill is kill -9, and waits for the exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM, and requires exit code 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	require.Zero(p.t, p.Wait().Code, "exit code after SIGTERM")
}

// Running reports whether the process has not yet ended.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Exited reports whether the process ends within the given time.
func (p *Process) Exited(within time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(within):
		return !p.Running()
	}
}

// Result is what an ended process left. Code is -1 if a signal ended it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	require.True(p.t, p.Exited(2*Patience), "process %d did not exit", p.PID())
	return Result{p.cmd.ProcessState.ExitCode(), p.Stdout(), p.Log()}
}

// Output waits for exit code 0, and returns the standard output.
func (p *Process) Output() string {
	p.t.Helper()
	result := p.Wait()
	require.Zero(p.t, result.Code, "exit code of process %d, which printed:\n%s", p.PID(), result.Stdout)
	return result.Stdout
}

// output is a buffer that may be read while a process writes to it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
