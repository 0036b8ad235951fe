package rig

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// shared is the broker that New uses.
var shared = Endpoints{os.Getenv("RABBIT_CONN_STRING"), os.Getenv("MANAGEMENT_CONN_STRING")}

// Shared is the broker that all tests share, which none may stop or reconfigure.
func Shared(t T) Endpoints {
	t.Helper()
	require.True(t, shared.AMQP != "" && shared.Management != "",
		"set both RABBIT_CONN_STRING and MANAGEMENT_CONN_STRING, or run under scripts/broker.sh run")
	return shared
}

// Main is a TestMain: it runs the tests, on a throwaway broker unless the environment names one.
func Main(m *testing.M) int {
	code := 1
	Run(func(t T) {
		// Tests mostly wait, so the number of cores is no guide. The command line still wins.
		require.NoError(t, flag.Set("test.parallel", "8"))
		if shared == (Endpoints{}) {
			shared = NewBroker(t, BrokerOptions{}).Nodes[0].Endpoints
		}
		code = m.Run()
	})
	RemoveBinary()
	return code
}

var root = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(goMod))), err
})

// Path is the absolute path of a file in the repository.
func Path(t T, relative string) string {
	t.Helper()
	dir, err := root()
	require.NoError(t, err)
	return filepath.Join(dir, relative)
}

var built struct {
	once sync.Once
	dir  string
	err  error
}

// Binary is the path of rabbit-qps. It is built on first use, with the race detector if the caller has it.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv("QPS_BINARY"); path != "" {
		return path
	}
	source := Path(t, ".")
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "rabbit-qps-binary"); built.err != nil {
			return
		}
		build := exec.Command("go", "build", "-C", source, fmt.Sprint("-race=", Race()), "-o", filepath.Join(built.dir, "rabbit-qps"))
		if out, err := build.CombinedOutput(); err != nil {
			built.err = fmt.Errorf("go build: %w\n%s", err, out)
		}
	})
	require.NoError(t, built.err)
	return filepath.Join(built.dir, "rabbit-qps")
}

// RemoveBinary removes what Binary and AtRelease built. Main calls it.
func RemoveBinary() {
	_ = os.RemoveAll(built.dir)
	releases.remove()
}

// Race reports whether this program has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
