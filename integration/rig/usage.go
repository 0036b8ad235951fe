package rig

import (
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// Usage is what a process has used so far.
type Usage struct {
	CPU                  time.Duration
	ResidentMiB, PeakMiB float64
}

// Written is how many bytes the running process has written, to sockets too.
func (p *Process) Written() int {
	p.t.Helper()
	proc, err := procfs.NewProc(p.PID())
	require.NoError(p.t, err)
	io, err := proc.IO()
	require.NoError(p.t, err)
	return int(io.WChar)
}

// Usage reads the running process's figures from /proc.
func (p *Process) Usage() Usage {
	p.t.Helper()
	proc, err := procfs.NewProc(p.PID())
	require.NoError(p.t, err)
	stat, err := proc.Stat()
	require.NoError(p.t, err)
	status, err := proc.NewStatus()
	require.NoError(p.t, err)
	return Usage{
		CPU:         time.Duration(stat.CPUTime() * float64(time.Second)),
		ResidentMiB: float64(status.VmRSS) / (1 << 20),
		PeakMiB:     float64(status.VmHWM) / (1 << 20),
	}
}
