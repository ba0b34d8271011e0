package controller

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// collector makes the metrics of objects from their records when it is scraped.
type collector struct {
	*memory
	calls, errors, overdue, lateness *prometheus.Desc
	// conditions and durations are by kind, in lower case.
	conditions, durations map[string]*prometheus.Desc
}

func newCollector(all *memory) *collector {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("externalsecret_"+name, help, labels, nil)
	}
	c := &collector{
		memory:     all,
		calls:      desc("sync_calls_total", "Syncs that were tried.", "namespace", "name"),
		errors:     desc("sync_calls_error", "Syncs that failed.", "namespace", "name"),
		conditions: map[string]*prometheus.Desc{}, durations: map[string]*prometheus.Desc{},
		overdue:  desc("refresh_overdue", "ExternalSecrets whose refresh is over 10 seconds late."),
		lateness: desc("refresh_overdue_seconds", "How late the latest refresh is."),
	}
	for _, kind := range []string{"externalsecret", "pushsecret", "secretstore", "clustersecretstore", "clusterexternalsecret"} {
		c.conditions[kind] = prometheus.NewDesc(kind+"_status_condition", "1 for the status that the condition has.",
			[]string{"namespace", "name", "condition", "status"}, nil)
		c.durations[kind] = prometheus.NewDesc(kind+"_reconcile_duration", "Nanoseconds that the last sync took.",
			[]string{"namespace", "name"}, nil)
	}
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.calls, c.errors, c.overdue, c.lateness} {
		out <- desc
	}
	for kind := range c.conditions {
		out <- c.conditions[kind]
		out <- c.durations[kind]
	}
}

// sample shares its labels with the others of its object. The library's constant metrics copy them, which doubles the memory of a scrape.
type sample struct {
	desc    *prometheus.Desc
	labels  []*dto.LabelPair // sorted by name
	counter bool
	value   float64
}

func (s sample) Desc() *prometheus.Desc { return s.desc }

func (s sample) Write(out *dto.Metric) error {
	if out.Label = s.labels; s.counter {
		out.Counter = &dto.Counter{Value: new(s.value)}
	} else {
		out.Gauge = &dto.Gauge{Value: new(s.value)}
	}
	return nil
}

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	all := make([]*record, 0, len(c.records))
	for _, m := range c.records {
		all = append(all, m)
	}
	c.mu.Unlock()
	// The record of a deleted object can outlast the making of its successor.
	seen := make(map[[3]string]bool, len(all))
	ready, statuses := label("condition", "Ready"), []*dto.LabelPair{label("status", "True"), label("status", "False")}
	var overdue, lateness float64
	for _, r := range all {
		var m measures
		c.measure(r, func(now *measures) { m = *now })
		id := [3]string{m.kind, m.namespace, m.name}
		if m.name == "" || seen[id] {
			continue
		}
		seen[id] = true
		labels := []*dto.LabelPair{label("name", m.name), label("namespace", m.namespace)}
		if m.kind == "ExternalSecret" {
			out <- sample{c.calls, labels, true, float64(m.calls)}
			out <- sample{c.errors, labels, true, float64(m.errors)}
		}
		kind := strings.ToLower(m.kind)
		out <- sample{c.durations[kind], labels, false, float64(m.took)}
		for _, status := range statuses {
			s := sample{desc: c.conditions[kind], labels: []*dto.LabelPair{ready, labels[0], labels[1], status}}
			if m.ready == status.GetValue() {
				s.value = 1
			}
			out <- s
		}
		if late := time.Since(m.due).Seconds(); !m.due.IsZero() {
			if lateness = max(lateness, late); late > 10 {
				overdue++
			}
		}
	}
	out <- sample{desc: c.overdue, value: overdue}
	out <- sample{desc: c.lateness, value: lateness}
}
