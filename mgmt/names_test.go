package mgmt

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

// These names and arguments are in brokers that have run earlier versions. Never edit them.
func TestStoredFormat(t *testing.T) {
	const abc = "abc_ba7816bf8f01cfea414140de5dae2223"
	for want, id := range map[string]qps.QueueID{
		"qps_key_" + abc + "_p0":                               {Name: "abc"},
		"qps_key_" + abc + "_p256":                             {Name: "abc", Priority: qps.RetryPriority},
		"qps_key_" + abc + "_p1_s2":                            {Kind: qps.StackQueue, Name: "abc", Priority: 1, Index: 2},
		"qps_overflow_lock_" + abc + "_p0":                     {Kind: qps.LockOverflow, Name: "abc"},
		"qps_overflow_shared_" + abc + "_p0":                   {Kind: qps.SharedOverflow, Name: "abc"},
		"qps_key_A.b_--c-_0e341422ee5c6547f9002c5cab748008_p0": {Name: "A.b_\xff\nc/"},
		"qps_anteroom":                                         {Kind: qps.Anteroom},
		"qps_delay_3":                                          {Kind: qps.DelayRung, Index: 3},
	} {
		require.Equal(t, want, NewNames("").Backlog(Backlog{QueueID: id}))
		require.Equal(t, want+"_gmywpiww0", NewNames("").Backlog(Backlog{id, 1_800_000_000_000}))
	}
	id, err := NewNames("eu").readBacklog("qps.eu_key_"+abc+"_p1_s2_gmywpiww0", map[string]any{
		"qps-format": "1", "qps-kind": "stack", "qps-name": "YWJj", "qps-priority": "1", "qps-index": "2", "qps-generation": "1800000000000",
	})
	require.NoError(t, err)
	require.Equal(t, Backlog{qps.QueueID{Kind: qps.StackQueue, Name: "abc", Priority: 1, Index: 2}, 1_800_000_000_000}, id)
	require.Equal(t, []string{"line", "stack", "lock-overflow", "shared-overflow", "delay", "anteroom"}, kindNames)
}

func TestOwnNames(t *testing.T) {
	for _, names := range []Names{NewNames(""), NewNames("eu-1")} {
		for _, queue := range append(names.FixedQueues(), names.LegacyUnknown, names.Commands("x1"), "qps_key_any\nthing") {
			require.True(t, OwnQueue(queue), queue)
			require.Equal(t, queue == names.Dead, OwnExchange(queue), queue)
		}
		for _, exchange := range []string{names.Exchange, names.UnknownExchange, names.Control, names.Admin, names.Mark(names.Backlog(Backlog{}))} {
			require.True(t, OwnExchange(exchange), exchange)
			require.False(t, OwnQueue(exchange), exchange)
		}
	}
	for _, name := range []string{
		"", "work", "qps", "qps_", "qps_results", "qps_keys", "qps_delay_jobs", "qps_overflow_jobs", "qps_dead_letters",
		"qps.results", "qps.eu_results", "qps._ingress", "qps.EU_ingress", "my_qps_ingress", "qps_exchange2", "qps_empty_carts",
	} {
		require.False(t, OwnQueue(name) || OwnExchange(name), name)
	}
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = OwnQueue("work") || OwnExchange("events") }))
}

func FuzzBacklog(f *testing.F) {
	f.Add("42", "42 ", uint8(0), uint16(0), 0)
	f.Add(strings.Repeat("é", 512), strings.Repeat("é", 511), uint8(1), uint16(256), 1<<31-1)
	f.Add("\xff\r\n", "\xfe\r\n", uint8(3), uint16(1), 0)
	f.Add("", "a", uint8(4), uint16(0), 12)
	names := NewNames(strings.Repeat("n", 64))
	f.Fuzz(func(t *testing.T, key, otherKey string, kind uint8, priority uint16, index int) {
		id := Backlog{qps.QueueID{Kind: qps.QueueKind(int(kind) % len(kindNames)), Name: key, Priority: int(priority), Index: max(0, index)}, int64(kind%2) << 41}
		name := names.Backlog(id)
		require.Less(t, len(names.Mark(name)), 255)
		require.Regexp(t, `^[\w.-]+$`, name)
		require.True(t, OwnQueue(name))

		other := id
		other.Name = otherKey
		require.Equal(t, key == otherKey || id.Kind == qps.DelayRung || id.Kind == qps.Anteroom, names.Backlog(other) == name)

		stored, err := json.Marshal(backlogArguments(id, config.Quorum))
		require.NoError(t, err)
		var listed map[string]any
		require.NoError(t, json.Unmarshal(stored, &listed))
		found, err := names.readBacklog(name, listed)
		require.NoError(t, err)
		require.Equal(t, id, found)
	})
}
