package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

func TestShowRate(t *testing.T) {
	for perSecond, want := range map[float64]string{
		0: "0", 1: "1/s", 12345.6: "12346/s", 9.996: "10/s", 0.5: "30/min", 1.0 / 60: "1/min", 1.0 / 3600: "1/h", 0.5 / 86400: "0.5/day",
	} {
		assert.Equal(t, want, showRate(perSecond, perSecond))
	}
}

func TestShowSeconds(t *testing.T) {
	for seconds, want := range map[float64]string{-1: "-", 0: "0s", 59.6: "1m00s", 3725: "1h02m", 90000: "1d01h"} {
		assert.Equal(t, want, showSeconds(seconds))
	}
}

func TestStatusTable(t *testing.T) {
	now := time.Now()
	assert.Equal(t, `Owner    pod-0, process 7, for 1m30s; quorum queues; version 1.0
Now      1,203 waiting on 2 keys, oldest 12s; 2,500 delayed; 0 not yet read; 1 dead
So far   0 received, 0 released, 0 expired, 0 purged
Other namespaces in this vhost: (default), mail

KEY     WAITING  DELAYED  LIMIT         FROM      ACTUAL  WAITS ON             OLDEST  DRAINS IN
acme    1,200    2,500    10/s burst 5  override  9.5/s   shared limit openai  12s     2m00s
"a\tb"  3        0        -             -         0       paused, 30s left     0s      -
… and 4 more: see --filter and --limit
`, string(statusText(admin.Status{
		Owner:  admin.Owner{Host: "pod-0", PID: 7, Version: "1.0", QueueType: "quorum", Since: now.Add(-90 * time.Second)},
		Totals: admin.Totals{Waiting: 1203, WaitingKeys: 2, Delayed: 2500, OldestWaitSeconds: 12, Dead: 1},
		Keys: []admin.KeyStatus{
			{
				Key: "acme", Waiting: 1200, Delayed: 2500, LimitPerSecond: 10, Burst: 5, LimitSource: "override", ActualPerSecond: 9.5,
				WaitsOn: "shared limit", WaitsOnName: "openai", OldestWaitSeconds: 12, DrainSeconds: 120,
			},
			{Key: "a\tb", Waiting: 3, Paused: true, PausedUntil: now.Add(30 * time.Second), DrainSeconds: -1},
		},
		Matched: 6, Namespaces: []string{"", "mail"},
	}, "", now)))
}

func TestMessagesCannotSteerATerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b\u202e\x7f\r\U000e0001\xff"
	message := admin.Message{
		Key: hostile, Exchange: hostile, Destination: hostile, Error: hostile, Body: hostile,
		Properties: map[string]admin.Text{"type": hostile}, Headers: admin.TextMap{hostile: hostile},
	}
	var text, encoded bytes.Buffer
	require.NoError(t, writeMessage(&text, message, false))
	require.NoError(t, writeMessage(&encoded, message, true))
	assert.False(t, strings.ContainsAny(text.String()+encoded.String(), "\x1b\u009b\u202e\x7f\r\U000e0001"))

	var decoded admin.Message
	require.NoError(t, json.Unmarshal(encoded.Bytes(), &decoded))
	assert.Equal(t, message, decoded)
}
