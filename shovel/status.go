package shovel

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

const defaultStatusKeys = 100

// status does in the loop only what needs it: one pass over the keys, and a
// report on the few that are shown.
func (o *owner) status(request admin.Request, answer func(admin.Reply)) {
	backlogs := map[string]int{string(request.Key): 0}
	if request.Key == "" {
		backlogs = o.scheduler.Backlogs()
	}
	// With few queues a listing is cheap enough to be fresh.
	age := o.now.Sub(o.upkeep.listed)
	relist := age > namespacesEvery || age > healEvery && len(o.backlogs.known) < 100
	if relist {
		o.upkeep.listed = o.now
	}
	o.tasks.Go(func() {
		names := largestFirst(backlogs, string(request.Filter))
		if relist {
			o.refreshNamespaces()
		}
		o.post(func() {
			o.count()
			host, _ := os.Hostname()
			status := &admin.Status{
				Owner: admin.Owner{
					Host: host, PID: os.Getpid(), Version: o.cfg.Version, Namespace: o.cfg.Namespace,
					QueueType: o.queueType, Since: o.clock.show(o.wonAt),
				},
				Totals: o.Totals(), Problems: o.Problems(), Keys: []admin.KeyStatus{}, Matched: len(names), Namespaces: append([]string{}, o.upkeep.namespaces...),
			}
			for _, name := range names[:min(len(names), cmp.Or(request.Limit, defaultStatusKeys))] {
				status.Keys = append(status.Keys, o.keyStatus(o.scheduler.Report(name)))
			}
			answer(admin.Reply{Status: status})
		})
	})
}

// refreshNamespaces leaves the last listing if the management API is slow or down.
func (o *owner) refreshNamespaces() {
	done := make(chan struct{})
	o.tasks.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(o.ctx, namespacesEvery)
		defer cancel()
		if listing, err := o.api.List(ctx); err == nil {
			o.post(func() { o.upkeep.namespaces = listing.Namespaces })
		}
	})
	select {
	case <-done:
	case <-time.After(100 * time.Millisecond):
	}
}

func largestFirst(backlogs map[string]int, filter string) []string {
	var names []string
	for name := range backlogs {
		if strings.Contains(name, filter) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(backlogs[b]-backlogs[a], strings.Compare(a, b)) })
	return names
}

func (o *owner) keyStatus(r qps.Report) admin.KeyStatus {
	k := admin.KeyStatus{
		Key: admin.Text(r.Name), Waiting: r.Waiting, Paused: r.PausedUntil > o.now,
		LimitPerSecond: r.Pace.PerSecond(), Burst: r.Pace.Burst, LimitSource: r.Source, ActualPerSecond: r.PerSecond,
		WaitsOn: string(r.WaitsOn), WaitsOnName: admin.Text(r.WaitsOnName),
		OldestWaitSeconds: o.secondsSince(r.Oldest), DrainSeconds: max(r.Drained.Sub(o.now), 0).Seconds(),
	}
	if k.Paused {
		k.PausedUntil = o.clock.show(r.PausedUntil)
	}
	if r.HeldUntil > o.now {
		k.HeldUntil = o.clock.show(r.HeldUntil)
	}
	if r.Drained == qps.Never {
		k.DrainSeconds = -1
	}
	return k
}
