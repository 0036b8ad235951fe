package qps

import "time"

// meter measures a rate of release between two marks, a few seconds or releases apart.
type meter struct {
	count, countAtOld, countAtNew int
	old, new, last                Time
}

func (m *meter) mark(now Time, messages int) {
	first := m.last == 0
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
	if n <= 0 || m.last == m.old {
		return 0
	}
	span := m.last.Sub(m.old)
	// Silence counts once it is longer than the usual gap.
	span = max(span, now.Sub(m.old)-span/time.Duration(n))
	return float64(n) / span.Seconds()
}

// gap is the time between releases, or since the first if there has been no other.
func (m *meter) gap(now Time) float64 {
	if rate := m.perSecond(now); rate > 0 {
		return float64(time.Second) / rate
	}
	return float64(now.Sub(m.last))
}

// lastRate is what a closed key remembers of its meter.
type lastRate struct {
	perSecond float32
	// last is the time of the last release in milliseconds, which wraps; 0 if there was none.
	last uint32
}

func milliseconds(t Time) uint32 { return uint32(t / Time(time.Millisecond)) }

func (m *meter) summary(now Time) lastRate {
	if m.count <= 0 {
		return lastRate{}
	}
	return lastRate{float32(m.perSecond(now)), milliseconds(m.last)}
}

// meter is one that has seen two releases, as far apart as the rate says.
func (r lastRate) meter(now Time) (m meter) {
	if r.last == 0 {
		return m
	}
	last := now.Add(-time.Duration(milliseconds(now)-r.last) * time.Millisecond)
	if r.perSecond > 0 {
		m.mark(last.Add(-time.Duration(float32(time.Second)/r.perSecond)), 1)
	}
	m.mark(last, 1)
	return m
}
