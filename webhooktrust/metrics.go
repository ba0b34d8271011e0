package webhooktrust

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	expiry   prometheus.Gauge
	caExpiry prometheus.Gauge
	phase    *prometheus.GaugeVec
	badInput *prometheus.CounterVec
	refused  *prometheus.CounterVec
}

func newMetrics(r prometheus.Registerer) (*metrics, error) {
	m := &metrics{
		expiry: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "pintle_trust_expiry_timestamp_seconds",
			Help: "Earliest expiry in the chain that this replica serves.",
		}),
		caExpiry: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "pintle_trust_ca_expiry_timestamp_seconds",
			Help: "Expiry of the last certificate known in that chain.",
		}),
		phase: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "pintle_trust_phase",
			Help: "1 for the phase that the CA rotation is in.",
		}, []string{"phase"}),
		badInput: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "pintle_trust_bad_input_total",
			Help: "Times that certificates were found unusable and the last good ones kept.",
		}, []string{"reason"}),
		refused: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "pintle_trust_refused_callers_total",
			Help: "Requests refused because the caller was not authenticated.",
		}, []string{"reason"}),
	}
	return m, register(r, m.expiry, m.caExpiry, m.phase, m.badInput, m.refused)
}

func (m *metrics) setChain(chain bundle) {
	earliest := chain[0].NotAfter
	for _, c := range chain {
		if c.NotAfter.Before(earliest) {
			earliest = c.NotAfter
		}
	}
	m.expiry.Set(float64(earliest.Unix()))
	m.caExpiry.Set(float64(chain[len(chain)-1].NotAfter.Unix()))
}

func (m *metrics) setPhase(current Phase) {
	for _, p := range phases() {
		if p == current {
			m.phase.WithLabelValues(string(p)).Set(1)
		} else {
			m.phase.WithLabelValues(string(p)).Set(0)
		}
	}
}

type targetMetrics struct {
	state  *prometheus.GaugeVec
	writes *prometheus.CounterVec
}

// newTargetMetrics takes a prefix so that a Manager and a Patcher can share a registry.
func newTargetMetrics(r prometheus.Registerer, prefix string) (*targetMetrics, error) {
	m := &targetMetrics{
		state: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: prefix + "_target",
			Help: "1 for the state that a target of caBundle patching is in.",
		}, []string{"kind", "name", "state"}),
		writes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "_target_writes_total",
			Help: "Patches sent to a target, by result.",
		}, []string{"kind", "name", "result"}),
	}
	return m, register(r, m.state, m.writes)
}

func (m *targetMetrics) forget(t Target) {
	of := prometheus.Labels{"kind": string(t.Kind), "name": t.Name}
	m.state.DeletePartialMatch(of)
	m.writes.DeletePartialMatch(of)
}

func register(r prometheus.Registerer, collectors ...prometheus.Collector) error {
	if r == nil {
		return nil
	}
	for _, c := range collectors {
		if err := r.Register(c); err != nil {
			return fmt.Errorf("webhooktrust: register metrics: %w", err)
		}
	}
	return nil
}
