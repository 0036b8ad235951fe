package demo

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

const reportEvery = 5 * time.Second

// goLive sends the demo's traffic until the run is interrupted.
func (r *run) goLive() error {
	last, traffic := r.demo.acts[len(r.demo.acts)-1], r.demo.traffic
	last.work = 0
	out, err := r.openSender(last)
	if err != nil {
		return err
	}
	crew := r.newCrew(last, func(string, amqp.Delivery) {})
	defer crew.dismiss()
	if err := crew.start(); err != nil {
		return err
	}
	r.invite()

	began := time.Now()
	due, report := make([]time.Duration, len(traffic)), reportEvery
	for sleep(r.ctx, 100*time.Millisecond) {
		now := time.Since(began)
		for i := range traffic {
			if m := &traffic[i]; now >= due[i] {
				due[i] = now + m.every
				if err := out.sendSeries(m); err != nil && r.ctx.Err() == nil {
					return err
				}
			}
		}
		if now >= report {
			report = now + reportEvery
			r.reportWaiting(now)
		}
	}
	return nil
}

func (s *sender) sendSeries(m *message) error {
	for n := range m.count {
		if err := s.send(m, s.sent, m.label(n)); err != nil {
			return err
		}
	}
	return s.flush()
}

func (r *run) invite() {
	r.heading("Live traffic, until Ctrl-C")
	var rows []string
	for _, m := range r.demo.traffic {
		rows = append(rows, fmt.Sprintf("%s\t%s every %v\tqps-rate=%s", m.text, counted(m.count, "job"), m.every, m.rate()))
	}
	r.paragraph(columns(rows))
	if r.sidecar.dashboard != "" {
		r.paragraph("Watch, pause, slow or purge a customer at " + r.sidecar.dashboard)
	} else {
		r.paragraph("For the dashboard, run this with --listen 8080.")
	}
	r.paragraph(fmt.Sprintf(`In another terminal, with the same --connection:
  rabbit-qps --namespace %[1]s status --watch
  rabbit-qps --namespace %[1]s limit %[2]s 20/s`, r.ownConfig.Namespace, r.name(r.demo.traffic[0].key)))
	r.line("")
}

func (r *run) reportWaiting(now time.Duration) {
	status, err := r.sidecar.client.Status(r.ctx, admin.Request{})
	if err != nil {
		return
	}
	waiting := map[string]int{}
	for _, key := range status.Keys {
		waiting[string(key.Key)] = key.Waiting
	}
	var shown []string
	for _, m := range r.demo.traffic {
		shown = append(shown, fmt.Sprintf("%s %-4d", m.text, waiting[r.name(m.key)]))
	}
	r.line("  %6v  waiting: %s", now.Round(time.Second), strings.TrimSpace(strings.Join(shown, " ")))
}
