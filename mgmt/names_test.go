package mgmt

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/config"
)

const abc = "abc_ba7816bf8f01cfea414140de5dae2223"

// These names and arguments are in brokers that have run earlier versions. Never edit them.
func TestStoredFormat(t *testing.T) {
	const generation = 1_800_000_000_000
	for want, q := range map[string]backlog.Queue{
		"qps_wait_0":                    {},
		"qps_wait_12":                   {Tier: 12},
		"qps_key_" + abc + "_gmywpiww0": {Key: "abc", Generation: generation},
		"qps_key_A.b_--c-_0e341422ee5c6547f9002c5cab748008_gmywpiww0": {Key: "A.b_\xff\nc/", Generation: generation},
	} {
		require.Equal(t, want, NewNames("").Queue(q))
	}
	require.Equal(t, 13, backlog.Tiers)

	q := backlog.Queue{Key: "abc", Generation: generation}
	arguments := map[string]any{
		"qps-format": "2", "qps-name": "YWJj", "qps-generation": "1800000000000", "x-queue-type": "classic", "x-overflow": "reject-publish",
	}
	require.Equal(t, arguments, keyQueueArguments(q, config.Classic))
	found, err := NewNames("eu").readKeyQueue("qps.eu_key_"+abc+"_gmywpiww0", textArguments(arguments))
	require.NoError(t, err)
	require.Equal(t, q, found)
}

func TestFormat1NamesAreStillOurOwn(t *testing.T) {
	for _, prefix := range []string{"qps_", "qps.eu_"} {
		for _, rest := range []string{
			"key_" + abc + "_p0", "key_" + abc + "_p256", "key_" + abc + "_p1_s2",
			"overflow_lock_" + abc + "_p0", "overflow_shared_" + abc + "_p0", "anteroom", "delay_3",
		} {
			for _, name := range []string{rest, rest + "_gmywpiww0"} {
				require.True(t, OwnQueue(prefix+name), name)
				require.Equal(t, prefix+"empty_"+name, namesAfter(prefix).Mark(prefix+name))
				require.True(t, OwnExchange(prefix+"empty_"+name), name)
			}
		}
	}
}

func TestOwnNames(t *testing.T) {
	for _, names := range []Names{NewNames(""), NewNames("eu-1")} {
		for _, queue := range append(names.FixedQueues(), names.LegacyUnknown, names.Commands("x1"), "qps_key_any\nthing") {
			require.True(t, OwnQueue(queue), queue)
			require.Equal(t, queue == names.Dead, OwnExchange(queue), queue)
		}
		for _, exchange := range []string{names.Exchange, names.UnknownExchange, names.Control, names.Admin} {
			require.True(t, OwnExchange(exchange), exchange)
			require.False(t, OwnQueue(exchange), exchange)
		}
	}
	for _, name := range []string{
		"", "work", "qps", "qps_", "qps_results", "qps_keys", "qps_wait_jobs", "qps_delay_jobs", "qps_overflow_jobs", "qps_dead_letters",
		"qps.results", "qps.eu_results", "qps._ingress", "qps.EU_ingress", "my_qps_ingress", "qps_exchange2", "qps_empty_carts",
	} {
		require.False(t, OwnQueue(name) || OwnExchange(name), name)
	}
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = OwnQueue("work") || OwnExchange("events") }))
}

func FuzzKeyQueue(f *testing.F) {
	f.Add("42", "42 ", uint64(0))
	f.Add(strings.Repeat("é", 512), strings.Repeat("é", 511), uint64(1<<64-1))
	f.Add("\xff\r\n", "\xfe\r\n", uint64(1<<41))
	names := NewNames(strings.Repeat("n", 64))
	f.Fuzz(func(t *testing.T, key, otherKey string, generation uint64) {
		if key == "" {
			t.Skip("no key is empty")
		}
		q := backlog.Queue{Key: key, Generation: int64(generation >> 1)}
		name := names.Queue(q)
		require.Less(t, len(name), 255)
		require.Regexp(t, `^[\w.-]+$`, name)
		require.True(t, OwnQueue(name))
		require.Equal(t, key == otherKey, names.Queue(backlog.Queue{Key: otherKey, Generation: q.Generation}) == name)

		stored, err := json.Marshal(keyQueueArguments(q, config.Quorum))
		require.NoError(t, err)
		var listed map[string]any
		require.NoError(t, json.Unmarshal(stored, &listed))
		found, err := names.readKeyQueue(name, textArguments(listed))
		require.NoError(t, err)
		require.Equal(t, q, found)
	})
}
