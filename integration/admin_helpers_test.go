package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

func jsonLines[T any](t *testing.T, output string) (values []T) {
	t.Helper()
	for line := range strings.Lines(output) {
		var value T
		require.NoError(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// shownBodies runs peek or dead list.
func shownBodies(t *testing.T, r *rig.Rig, args ...string) (bodies []string) {
	t.Helper()
	for _, message := range jsonLines[admin.Message](t, r.MustRun(append(args, "--json")...)) {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func requireRefusal(t *testing.T, result rig.Result, text string) {
	t.Helper()
	require.Equal(t, 1, result.Code, result.Stderr)
	require.Contains(t, result.Stderr, text)
}

func ownerView(t *testing.T, r *rig.Rig, args ...string) admin.Status {
	t.Helper()
	return jsonLines[admin.Status](t, r.MustRun(append([]string{"status", "--json"}, args...)...))[0]
}

func keyView(t *testing.T, r *rig.Rig, key string) admin.KeyStatus {
	t.Helper()
	keys := ownerView(t, r, key).Keys
	require.Len(t, keys, 1)
	return keys[0]
}

func awaitWaiting(t *testing.T, r *rig.Rig, n int) {
	t.Helper()
	rig.Await(t, rig.Patience, "the messages to be waiting", func() bool { return ownerView(t, r).Totals.Waiting == n })
}

// awaitReleased waits for a count that rises only at the broker's confirmation, which may follow the delivery.
func awaitReleased(t *testing.T, r *rig.Rig, n uint64) {
	t.Helper()
	rig.Await(t, rig.Patience, "the releases to be counted", func() bool { return ownerView(t, r).Totals.Released == n })
}

// awaitReceived waits until the owner has read n messages.
func awaitReceived(t *testing.T, r *rig.Rig, n int) {
	t.Helper()
	rig.Await(t, rig.Patience, "the messages to be read", func() bool { return ownerView(t, r).Totals.Received >= uint64(n) })
}

func awaitProblemOfKind(t *testing.T, r *rig.Rig, kind problem.Kind) {
	t.Helper()
	rig.Await(t, rig.Patience, "a problem of the kind "+string(kind), func() bool {
		return slices.ContainsFunc(ownerView(t, r).Problems, func(p problem.Problem) bool { return p.Kind == kind })
	})
}

// allSaid is what a command printed, on either stream.
func allSaid(result rig.Result) string { return result.Stdout + result.Stderr }
