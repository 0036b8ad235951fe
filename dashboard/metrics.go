package dashboard

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const metricPrefix = "rabbit_qps_"

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value float64
}

func counter(name, help string, value uint64) metric {
	return metric{prometheus.NewDesc(metricPrefix+name+"_total", help, nil, nil), prometheus.CounterValue, float64(value)}
}

func gauge[T int | float64](name, help string, value T) metric {
	return metric{prometheus.NewDesc(metricPrefix+name, help, nil, nil), prometheus.GaugeValue, float64(value)}
}

func flag(name, help string, set bool) metric {
	if set {
		return gauge(name, help, 1)
	}
	return gauge(name, help, 0)
}

// metricsOf needs no login to read, so it must never name a key.
func metricsOf(t admin.Totals) []metric {
	return []metric{
		flag("connected", "1 while connected to the broker, as owner or standby.", t.Connected),
		flag("owner", "1 while this instance is the one that releases.", t.Owner),
		flag("blocked", "1 while a resource alarm on the broker stops publishing.", t.Blocked),
		counter("messages_received", "Messages read from the ingress queue.", t.Received),
		counter("messages_released", "Messages delivered to their destination.", t.Released),
		counter("messages_parked", "Messages written to a page, to wait in the broker.", t.Parked),
		counter("messages_dead_lettered", "Messages moved to the dead queue.", t.DeadLettered),
		counter("messages_expired", "Messages whose expiration ran out while they waited.", t.Expired),
		counter("messages_refused", "Releases that a full destination refused; they are retried.", t.Refused),
		counter("messages_purged", "Messages discarded by the purge command.", t.Purged),
		counter("takeovers", "Times that this instance became the owner.", t.Takeovers),
		gauge("waiting_messages", "Messages waiting for their turn.", t.Waiting),
		gauge("waiting_keys", "Keys with a waiting message.", t.WaitingKeys),
		gauge("keys_in_debt", "Keys whose limit has not yet refilled.", t.KeysInDebt),
		gauge("delayed_messages", "Messages whose x-delay has not passed.", t.Delayed),
		gauge("dead_messages", "Length of the dead queue.", t.Dead),
		gauge("unread_messages", "Length of the ingress queue.", t.Unread),
		gauge("backlog_queues", "Key queues: the deep backlogs that have a queue of their own.", t.Queues),
		gauge("waiting_memory_bytes", "Size of the messages that wait in memory.", t.MemoryBytes),
		gauge("oldest_wait_seconds", "Age of the oldest waiting message.", t.OldestWaitSeconds),
	}
}

var (
	ruleMatches = prometheus.NewDesc(metricPrefix+"rule_matches_total", "Messages that a rule matched.", []string{"rule"}, nil)
	problems    = prometheus.NewDesc(metricPrefix+"problems", "Problems that an operator must mend.", []string{"kind"}, nil)
)

func metricsHandler(instance Instance) http.Handler {
	collect := func(out chan<- prometheus.Metric) {
		t := instance.Totals()
		for _, m := range metricsOf(t) {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value)
		}
		for rule, count := range t.RuleMatches {
			out <- prometheus.MustNewConstMetric(ruleMatches, prometheus.CounterValue, float64(count), admin.Text(rule).Shown())
		}
		standing := map[problem.Kind]float64{}
		for _, p := range instance.Problems() {
			standing[p.Kind]++
		}
		for _, kind := range problem.Kinds {
			out <- prometheus.MustNewConstMetric(problems, prometheus.GaugeValue, standing[kind], string(kind))
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		prometheus.CollectorFunc(collect),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
