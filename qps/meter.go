package qps

import "time"

// meter measures a rate of release between two marks, a few seconds or releases apart.
type meter struct {
	count, countAtOld, countAtNew int
	old, new, last                Time
}

func (m *meter) mark(now Time, messages int) {
	first := m.count == 0
	m.count, m.last = m.count+messages, now
	if first || now.Sub(m.new) > 3*time.Second {
		m.old, m.countAtOld, m.new, m.countAtNew = m.new, m.countAtNew, now, m.count
	}
	if first {
		m.old, m.countAtOld = now, m.count
	}
}

func (m *meter) perSecond(now Time) float64 {
	n := m.count - m.countAtOld
	if n == 0 || m.last == m.old {
		return 0
	}
	span := m.last.Sub(m.old)
	// Silence counts once it is longer than the usual gap.
	span = max(span, now.Sub(m.old)-span/time.Duration(n))
	return float64(n) / span.Seconds()
}
