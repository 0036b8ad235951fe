package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"
)

// AtRelease returns the same vhost, where commands run as an earlier commit built them.
// The first call for a commit builds it from the repository's history, which loads the machine.
func (r *Rig) AtRelease(commit string) *Rig {
	r.t.Helper()
	other := *r
	other.release = releases.binary(r.t, commit)
	return &other
}

var releases = releaseBuilds{dirs: map[string]string{}}

// releaseBuilds are the folders in which commits were built.
type releaseBuilds struct {
	mu   sync.Mutex
	dirs map[string]string
}

func (b *releaseBuilds) binary(t T, commit string) string {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dirs[commit] == "" {
		dir, err := os.MkdirTemp("", "rabbit-qps-release")
		require.NoError(t, err)
		b.dirs[commit] = dir
		archive := filepath.Join(dir, "source.tar")
		for _, step := range []*exec.Cmd{
			exec.Command("git", "-C", Path(t, "."), "archive", "--output", archive, commit),
			exec.Command("tar", "-C", dir, "-xf", archive),
			exec.Command("go", "build", "-C", dir, "-trimpath", "-buildvcs=false", "-o", "rabbit-qps"),
		} {
			out, err := step.CombinedOutput()
			require.NoError(t, err, "building commit %s, which needs a clone with its history: %s\n%s", commit, step, out)
		}
	}
	return filepath.Join(b.dirs[commit], "rabbit-qps")
}

func (b *releaseBuilds) remove() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, dir := range b.dirs {
		_ = os.RemoveAll(dir)
	}
}
