package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

// statisticsWait allows for a busy broker, which by default reports every five seconds.
const statisticsWait = 8 * time.Second

// queueFigures are the management API's, and some seconds old. Its count of
// messages is left out: that is gathered apart, and may be newer than these.
type queueFigures struct {
	Node       string `json:"node"`
	Bytes      uint64 `json:"message_bytes"`
	BytesInRAM uint64 `json:"message_bytes_ram"`
	Memory     uint64 `json:"memory"`
}

// inspectQueue shows how little of the act's backlog is in the broker's memory.
func inspectQueue(r *run, t *take) {
	name, size := t.branches[0].queue, uint64(t.messages[0].size)
	var q queueFigures
	for {
		// A failure leaves the figures empty, which is reported below.
		_ = r.get(&q, "queues", r.cfg.Vhost(), r.name(name))
		if q.Bytes >= size*uint64(len(t.letters)) || time.Since(t.began) > statisticsWait || !sleep(r.ctx, 200*time.Millisecond) {
			break
		}
	}
	if r.ctx.Err() != nil {
		return
	}
	rows := []string{"The queue\tthe broker has not reported on it; its statistics are slow or turned off"}
	if q.Bytes > 0 {
		rows = []string{
			fmt.Sprintf("In the queue\t%s, %s", counted(int(q.Bytes/size), "message"), humanize.IBytes(q.Bytes)),
			"Of that, in memory\t" + humanize.IBytes(q.BytesInRAM),
			"The queue's own memory\t" + humanize.IBytes(q.Memory),
		}
	}
	var node struct {
		Used  uint64 `json:"mem_used"`
		Limit uint64 `json:"mem_limit"`
	}
	if err := r.get(&node, "nodes", q.Node); err == nil && node.Used > 0 {
		rows = append(rows, fmt.Sprintf("The whole broker's memory\t%s; its alarm is at %s", humanize.IBytes(node.Used), humanize.IBytes(node.Limit)))
	} else {
		rows = append(rows, "The whole broker's memory\tnot shown: that needs statistics, and the monitoring tag")
	}
	r.paragraph(columns(rows))
	r.paragraph(explainLazyMode(r.version()))
}

func explainLazyMode(version string) string {
	if lazyModeMatters(version) {
		return fmt.Sprintf(`On RabbitMQ %s, x-queue-mode=lazy moves messages to disk at once, so the demo set it.
Without it a classic queue keeps them in memory until memory runs short.`, version)
	}
	return fmt.Sprintf(`On RabbitMQ %s, x-queue-mode=lazy does nothing, so the demo left it out.
Since 3.12 every classic queue moves its backlog to disk by itself.`, version)
}

// get reads figures from the management API. rabbit-hole cannot decode every queue's.
func (r *run) get(figures any, path ...string) error {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	target := r.cfg.Management[0]
	address := target.URL + "/api"
	for _, part := range path {
		address += "/" + url.PathEscape(part)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth(target.User, string(target.Password))
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: target.TLS.Clone(), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(figures)
}

// inspectLine shows where the sidecar keeps the act's backlog.
func inspectLine(r *run, t *take) {
	key := r.name(t.keys()[0])
	var status admin.Status
	// On a slow machine the line may still be on its way to its queue.
	poll(r.ctx, 2*time.Second, func() bool {
		status, _ = r.sidecar.client.Status(r.ctx, admin.Request{Key: admin.Text(key)})
		return status.Totals.MemoryBytes < len(t.letters)*t.messages[0].size/10
	})
	if len(status.Keys) == 0 {
		return
	}
	waiting := status.Keys[0].Waiting
	rows := []string{
		fmt.Sprintf("Waiting\t%s, %s", counted(waiting, "message"), humanize.IBytes(uint64(waiting*t.messages[0].size))),
		"In rabbit-qps's memory\t" + humanize.IBytes(uint64(status.Totals.MemoryBytes)) + " of messages, for all keys",
	}
	listing, _ := mgmt.NewClient(r.sidecar.cfg).List(r.ctx)
	where := r.sidecar.names.Prefix() + "wait_…"
	for _, q := range listing.KeyQueues {
		if q.Key == key {
			where = fmt.Sprintf("%.50s…", r.sidecar.names.Queue(q))
		}
	}
	rows = append(rows, "The rest is in the queue\t"+where)
	r.paragraph(columns(rows))
}
