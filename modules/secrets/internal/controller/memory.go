package controller

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// record is what one object's runs hand on. Losing it costs a read of the target, and no write.
type record struct {
	pushing sync.Mutex // the two reconcilers of PushSecrets can overlap when the policy changes

	failures int
	synced   time.Time // status.refreshTime has only whole seconds
	// inputs is the versions of the stores, credentials and templates of the last sync.
	inputs string
	// rendered is a hash of all that the target was last rendered from.
	rendered string
	target   knownTarget
	// repaidAt is when the recent repairs of the target will have been forgiven.
	repaidAt time.Time

	measures // guarded by memory.mu
}

type measures struct {
	namespace, name string
	calls, errors   int
	ready           string
	took            time.Duration
	due             time.Time
}

func (m *record) backOff() time.Duration {
	m.failures++
	return wait.Jitter(min(time.Second<<min(m.failures-1, 9), 7*time.Minute), 0.1)
}

// lastSync returns the zero time if there was none.
func (m *record) lastSync(recorded *metav1.Time) time.Time {
	if recorded == nil || m.synced.After(recorded.Time) {
		return m.synced
	}
	return recorded.Time
}

// memory holds the records, and makes the metrics of ExternalSecrets from them when it is scraped.
type memory struct {
	mu      sync.Mutex
	records map[types.UID]*record

	calls, errors, condition, duration, overdue, lateness *prometheus.Desc
}

func newMemory() *memory {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("externalsecret_"+name, help, labels, nil)
	}
	return &memory{
		records:   map[types.UID]*record{},
		calls:     desc("sync_calls_total", "Syncs that were tried.", "namespace", "name"),
		errors:    desc("sync_calls_error", "Syncs that failed.", "namespace", "name"),
		condition: desc("status_condition", "1 for the status that the condition has.", "namespace", "name", "condition", "status"),
		duration:  desc("reconcile_duration", "Nanoseconds that the last sync took.", "namespace", "name"),
		overdue:   desc("refresh_overdue", "ExternalSecrets whose refresh is over 10 seconds late."),
		lateness:  desc("refresh_overdue_seconds", "How late the latest refresh is."),
	}
}

func (all *memory) of(uid types.UID) *record {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.records[uid] == nil {
		all.records[uid] = &record{}
	}
	return all.records[uid]
}

func (all *memory) measure(m *record, change func(*measures)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change(&m.measures)
}

func (all *memory) forget(uid types.UID) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.records, uid)
}

func (all *memory) clear() {
	all.mu.Lock()
	defer all.mu.Unlock()
	clear(all.records)
}

func (all *memory) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{all.calls, all.errors, all.condition, all.duration, all.overdue, all.lateness} {
		out <- desc
	}
}

func (all *memory) Collect(out chan<- prometheus.Metric) {
	// By name, since the record of a deleted object can outlast the making of its successor.
	byName := map[types.NamespacedName]measures{}
	all.mu.Lock()
	for _, m := range all.records {
		if m.name != "" {
			byName[types.NamespacedName{Namespace: m.namespace, Name: m.name}] = m.measures
		}
	}
	all.mu.Unlock()
	var overdue, lateness float64
	for _, m := range byName {
		out <- prometheus.MustNewConstMetric(all.calls, prometheus.CounterValue, float64(m.calls), m.namespace, m.name)
		out <- prometheus.MustNewConstMetric(all.errors, prometheus.CounterValue, float64(m.errors), m.namespace, m.name)
		out <- prometheus.MustNewConstMetric(all.duration, prometheus.GaugeValue, float64(m.took), m.namespace, m.name)
		for _, status := range []string{"True", "False"} {
			var has float64
			if m.ready == status {
				has = 1
			}
			out <- prometheus.MustNewConstMetric(all.condition, prometheus.GaugeValue, has, m.namespace, m.name, "Ready", status)
		}
		if late := time.Since(m.due).Seconds(); !m.due.IsZero() {
			if lateness = max(lateness, late); late > 10 {
				overdue++
			}
		}
	}
	out <- prometheus.MustNewConstMetric(all.overdue, prometheus.GaugeValue, overdue)
	out <- prometheus.MustNewConstMetric(all.lateness, prometheus.GaugeValue, lateness)
}
