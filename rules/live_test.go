package rules

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/problem"
)

// followed is a Live whose polls the test makes itself.
type followed struct {
	*Live
	logged *bytes.Buffer
}

func follow(t *testing.T, path string) followed {
	logged := new(bytes.Buffer)
	log := slog.New(slog.NewTextHandler(logged, nil))
	live, err := newLive(path, log, problem.NewBoard(log))
	require.NoError(t, err)
	return followed{live, logged}
}

func save(t *testing.T, path, content string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (f followed) rateAfter(polls int) string {
	for range polls {
		f.poll()
	}
	return f.Current().Apply(toWork(nil), fridayNight, nil).Set["qps-rate"]
}

const enough = steadyPolls + 1

func TestAHalfWrittenFileIsNotUsed(t *testing.T) {
	path := save(t, filepath.Join(t.TempDir(), "rules.yaml"), always("rate: 1/s"))
	f := follow(t, path)
	for _, stage := range []string{"", "rules:\n", always("rate: 2/s")} {
		save(t, path, stage)
		require.Equal(t, "1/s", f.rateAfter(enough-1))
	}
	save(t, path, always("rate: 2/s", "rate: 3/s"))
	require.Equal(t, "3/s", f.rateAfter(enough))
	require.Equal(t, "3/s", f.rateAfter(3*enough))
	require.Equal(t, 1, strings.Count(f.logged.String(), "rules reloaded"))
	require.NotContains(t, f.logged.String(), "refused")
}

func TestTheOldRulesStayWhileTheFileIsBad(t *testing.T) {
	path := save(t, filepath.Join(t.TempDir(), "rules.yaml"), always("rate: 1/s"))
	f := follow(t, path)
	for i, spoil := range []func(){
		func() { save(t, path, always("rate: fast")) },
		func() { save(t, path, "") },
		func() { require.NoError(t, os.Remove(path)) },
	} {
		spoil()
		require.Equal(t, "1/s", f.rateAfter(3*enough))
		require.Equal(t, i+1, strings.Count(f.logged.String(), "rules refused"))
		require.Len(t, f.problems.List(), 1)
	}
	require.Contains(t, f.logged.String(), "rules.yaml:2:")
	require.NoError(t, os.Rename(save(t, path+".new", always("rate: 2/s")), path))
	require.Equal(t, "2/s", f.rateAfter(enough))
	require.Empty(t, f.problems.List())
}

func TestAConfigMapSwapIsSeen(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "..1/rules.yaml", always("rate: 1/s"))
	save(t, "..2/rules.yaml", always("rate: 2/s"))
	require.NoError(t, os.Symlink("..1", "..data"))
	require.NoError(t, os.Symlink("..data/rules.yaml", "rules.yaml"))
	f := follow(t, "rules.yaml")
	require.NoError(t, os.Symlink("..2", "..data_tmp"))
	require.NoError(t, os.Rename("..data_tmp", "..data"))
	require.Equal(t, "2/s", f.rateAfter(enough))
}

func TestMatchesFollowARulesName(t *testing.T) {
	path := save(t, filepath.Join(t.TempDir(), "rules.yaml"), "rules: [{name: kept, then: {}}, {name: dropped, then: {}}]")
	f := follow(t, path)
	require.Equal(t, map[string]uint64{"kept": 0, "dropped": 0}, f.Matches())
	f.rateAfter(0)
	save(t, path, "rules: [{name: new, if: false, else: {}}, {name: kept, then: {}}]")
	f.rateAfter(enough)
	require.Equal(t, map[string]uint64{"kept": 2, "new": 0}, f.Matches())
}

func TestWatchRefusesABadFileAtStart(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	_, err := Watch(t.Context(), save(t, filepath.Join(t.TempDir(), "rules.yaml"), "rule: []"), log, problem.NewBoard(log))
	require.ErrorContains(t, err, `rules.yaml:1: unknown field "rule"`)
}
