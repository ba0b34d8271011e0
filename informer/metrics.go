package informer

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics is labelled by kind alone: namespaces and names have no bound.
type metrics struct {
	manager                           *Manager
	watches, objects, bytes           *prometheus.Desc
	events, lists, failures, handlers *prometheus.CounterVec
}

func newMetrics(m *Manager) *metrics {
	const prefix = "pintle_informer_"
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(prefix+name, help, labels, nil)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	return &metrics{
		manager:  m,
		watches:  gauge("watches", "Watches, by state.", "kind", "state"),
		objects:  gauge("objects", "Cached objects.", "kind"),
		bytes:    gauge("stored_bytes", "Size of the cached objects' bodies, as stored.", "kind"),
		events:   counter("events_total", "Changes received from watches.", "kind"),
		lists:    counter("lists_total", "Lists and relists begun.", "kind"),
		failures: counter("failures_total", "Lists and watches that failed.", "kind"),
		handlers: counter("handler_failures_total", "Events that met an error or a panic, or were dropped.", "kind", "reason"),
	}
}

func (x *metrics) counters() []*prometheus.CounterVec {
	return []*prometheus.CounterVec{x.events, x.lists, x.failures, x.handlers}
}

func (x *metrics) Describe(out chan<- *prometheus.Desc) {
	out <- x.watches
	out <- x.objects
	out <- x.bytes
	for _, c := range x.counters() {
		c.Describe(out)
	}
}

func (x *metrics) Collect(out chan<- prometheus.Metric) {
	x.manager.mu.Lock()
	streams := slices.Collect(maps.Values(x.manager.streams))
	x.manager.mu.Unlock()

	type totals struct {
		states         [len(bySeverity)]int
		objects, bytes int
	}
	kinds := map[string]totals{}
	for _, s := range streams {
		t := kinds[s.kind.label]
		s.mu.RLock()
		t.states[severity(s.state)]++
		t.objects += s.store.objects
		t.bytes += s.store.bytes
		s.mu.RUnlock()
		kinds[s.kind.label] = t
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	for kind, t := range kinds {
		gauge(x.objects, t.objects, kind)
		gauge(x.bytes, t.bytes, kind)
		for i, state := range bySeverity {
			if state != Stopped {
				gauge(x.watches, t.states[i], kind, string(state))
			}
		}
	}
	for _, c := range x.counters() {
		c.Collect(out)
	}
}
