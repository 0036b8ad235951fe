package cli

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// memoryLimit makes the collector work harder before a small container is killed.
	memoryLimit = 220<<20 + ballast
	gcPercent   = 60
	// ballast keeps the collector from running every thousand messages on a small heap.
	// Memory that is never touched counts toward its target, but not toward the process.
	ballast = 14 << 20

	// The process is busy from when it allocates busyBytes in one loadTick, which takes
	// about 2,000 small messages a second, until quietTicks have had less.
	loadTick   = 200 * time.Millisecond
	busyBytes  = 2 << 20
	quietTicks = 5
)

// tuneRuntime suits Go's runtime to the service until ctx ends. Go's own variables win.
func tuneRuntime(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
		defer runtime.KeepAlive(make([]byte, ballast))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		followLoad(ctx)
	}
	<-ctx.Done()
}

// followLoad keeps a quiet process on one thread. A lone message passes through
// five goroutines, and waking a second thread for each takes longer than the work.
func followLoad(ctx context.Context) {
	tick := time.NewTicker(loadTick)
	defer tick.Stop()
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for before, quiet := uint64(0), 0; ctx.Err() == nil; <-tick.C {
		metrics.Read(allocated)
		if allocated[0].Value.Uint64()-before >= busyBytes {
			if quiet >= quietTicks {
				runtime.SetDefaultGOMAXPROCS()
			}
			quiet = 0
		} else if quiet++; quiet == quietTicks {
			runtime.GOMAXPROCS(1)
		}
		before = allocated[0].Value.Uint64()
	}
}
