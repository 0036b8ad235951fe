package shovel

import (
	"cmp"
	"os"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

// A reply of more than maxStatusKeys would be too large to send.
const defaultStatusKeys, maxStatusKeys = 100, 100_000

func (op *operator) status(request admin.Request, now qps.Time) *admin.Status {
	l := op.lease
	op.count(now)
	host, _ := os.Hostname()
	status := &admin.Status{
		Owner: admin.Owner{
			Host: host, PID: os.Getpid(), Version: l.Config.Version, Namespace: l.Config.Namespace,
			QueueType: l.QueueType, Since: l.Clock.Show(l.WonAt),
		},
		Totals: op.service.Totals(), Problems: l.Problems.List(), Namespaces: op.upkeep.otherNamespaces(),
	}
	var reports []backlog.Report
	if request.Key == "" {
		reports, status.Matched = op.backlog.Largest(string(request.Filter), min(cmp.Or(request.Limit, defaultStatusKeys), maxStatusKeys))
	} else {
		reports, status.Matched = append(reports, op.backlog.Report(string(request.Key))), 1
	}
	for _, r := range reports {
		status.Keys = append(status.Keys, op.keyStatus(r, now))
	}
	return status
}

func (op *operator) keyStatus(r backlog.Report, now qps.Time) admin.KeyStatus {
	k := admin.KeyStatus{
		Key: admin.Text(r.Name), Waiting: r.Waiting, Delayed: r.Delayed, Paused: r.PausedUntil > now,
		LimitPerSecond: r.Pace.PerSecond(), Burst: r.Pace.Burst, LimitSource: r.Source, ActualPerSecond: r.PerSecond,
		WaitsOn: r.WaitsOn.String(), WaitsOnName: admin.Text(r.WaitsOnName),
		OldestWaitSeconds: secondsSince(r.Oldest, now), DrainSeconds: max(r.Drained.Sub(now), 0).Seconds(),
	}
	if k.Paused {
		k.PausedUntil = op.lease.Clock.Show(r.PausedUntil)
	}
	if r.HeldUntil > now {
		k.HeldUntil = op.lease.Clock.Show(r.HeldUntil)
	}
	if r.Drained == qps.Never {
		k.DrainSeconds = -1
	}
	return k
}

// count refreshes the service's gauges.
func (op *operator) count(now qps.Time) {
	t := op.backlog.Totals()
	op.service.gauges.Store(&admin.Totals{
		Waiting: t.Waiting, WaitingKeys: t.WaitingKeys, KeysInDebt: t.InDebt, Delayed: t.Delayed,
		Dead: op.dead, Unread: op.unread, Queues: t.KeyQueues, MemoryBytes: t.Bytes, OldestWaitSeconds: secondsSince(t.Oldest, now),
	})
}

func secondsSince(t, now qps.Time) float64 {
	if t == 0 {
		return 0
	}
	return max(now.Sub(t), 0).Seconds()
}
