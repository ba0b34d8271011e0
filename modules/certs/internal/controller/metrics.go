package controller

import (
	"cmp"
	"context"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// metrics keeps a few values for each object, and makes cert-manager's series of them when scraped.
type metrics struct {
	ready, issuerReady, clusterIssuerReady, challenge *prometheus.Desc
	times                                             [4]*prometheus.Desc
	atRisk, chainExpiry                               *prometheus.Desc

	syncs, syncErrors, acmeRequests *prometheus.CounterVec
	acmeDurations                   *prometheus.SummaryVec
	// activity is those four, and the clock.
	activity []prometheus.Collector

	mu      sync.Mutex
	objects map[objectKey]series
}

type objectKey struct{ kind, namespace, name string }

// series emits the samples of one object.
type series func(emit func(desc *prometheus.Desc, value float64, labels ...string))

func newMetrics() *metrics {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("certmanager_"+name, help, labels, nil)
	}
	stamp := func(name, help string) *prometheus.Desc {
		return desc("certificate_"+name+"_timestamp_seconds", help, "name", "namespace", "issuer_name", "issuer_kind", "issuer_group")
	}
	m := &metrics{
		objects:            map[objectKey]series{},
		ready:              desc("certificate_ready_status", "1 for the status that the Ready condition has.", "condition", "name", "namespace", "issuer_name", "issuer_kind", "issuer_group"),
		issuerReady:        desc("issuer_ready_status", "1 for the status that the Ready condition has.", "condition", "name", "namespace"),
		clusterIssuerReady: desc("clusterissuer_ready_status", "1 for the status that the Ready condition has.", "condition", "name"),
		challenge:          desc("certificate_challenge_status", "1 for the state that the Challenge is in.", "status", "domain", "reason", "processing", "name", "namespace", "type"),
		times: [...]*prometheus.Desc{
			stamp("expiration", "When the certificate expires."), stamp("not_after", "When the certificate expires."),
			stamp("not_before", "When the certificate became valid."), stamp("renewal", "When the certificate will be renewed."),
		},
		atRisk: prometheus.NewDesc("pintle_certificate_at_risk",
			"1 for a certificate that is set to expire, or has, with the cause.", []string{"name", "namespace", "reason"}, nil),
		chainExpiry: prometheus.NewDesc("pintle_certificate_chain_expiration_timestamp_seconds",
			"When a CA in the certificate's chain expires, if that is before the certificate does.", []string{"name", "namespace"}, nil),
	}
	m.declareActivity()
	return m
}

func (m *metrics) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.objects)
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range append(m.times[:], m.ready, m.issuerReady, m.clusterIssuerReady, m.challenge, m.atRisk, m.chainExpiry) {
		out <- desc
	}
	for _, collector := range m.activity {
		collector.Describe(out)
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	for _, collector := range m.activity {
		collector.Collect(out)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, each := range m.objects {
		each(func(desc *prometheus.Desc, value float64, labels ...string) {
			if sample, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
				out <- sample
			}
		})
	}
}

// oneOf has a sample for each value, labelled with it first, and 1 for the actual one. It detaches the labels in place.
func oneOf[T ~string](desc *prometheus.Desc, actual T, values []T, labels ...string) series {
	actual = detached(actual)
	for i, label := range labels {
		labels[i] = detached(label)
	}
	return func(emit func(*prometheus.Desc, float64, ...string)) {
		for _, value := range values {
			sample := 0.0
			if value == actual {
				sample = 1
			}
			emit(desc, sample, append([]string{string(value)}, labels...)...)
		}
	}
}

var (
	statuses = []metav1.ConditionStatus{metav1.ConditionTrue, metav1.ConditionFalse, metav1.ConditionUnknown}
	states   = []api.State{"", api.Pending, api.OrderReady, api.Processing, api.Valid, api.Invalid, api.Expired, api.Errored}
)

func readiness(desc *prometheus.Desc, conditions api.Conditions, labels ...string) series {
	return oneOf(desc, cmp.Or(conditions.Get(api.Ready).Status, metav1.ConditionUnknown), statuses, labels...)
}

func (m *metrics) ofCertificate(c *api.Certificate, issuances *memory[issuanceMemory]) series {
	uid := detached(c.UID)
	labels := []string{c.Name, c.Namespace, c.Spec.IssuerRef.Name, c.Spec.IssuerRef.Kind, c.Spec.IssuerRef.Group}
	ready := readiness(m.ready, c.Status.Conditions, labels...)
	var times [4]float64
	for i, t := range []*metav1.Time{c.Status.NotAfter, c.Status.NotAfter, c.Status.NotBefore, c.Status.RenewalTime} {
		if t != nil {
			times[i] = float64(t.Unix())
		}
	}
	return func(emit func(*prometheus.Desc, float64, ...string)) {
		ready(emit)
		for i, desc := range m.times {
			emit(desc, times[i], labels...)
		}
		if remembered := issuances.peek(uid); remembered != nil {
			m.ofOutlook(remembered.outlook.Load(), labels[0], labels[1])(emit)
		}
	}
}

func (m *metrics) ofOutlook(o *outlook, name, namespace string) series {
	return func(emit func(*prometheus.Desc, float64, ...string)) {
		if o != nil && o.cause != "" {
			emit(m.atRisk, 1, name, namespace, o.cause)
		}
		if o != nil && o.chainExpiry != 0 {
			emit(m.chainExpiry, float64(o.chainExpiry), name, namespace)
		}
	}
}

// declareObservers keeps the metrics, and lets go of what is remembered about objects that are gone.
func (m *module) declareObservers(c *pintle.Capability) {
	all := m.metrics
	observe(c, all, "certificate", func(o *api.Certificate) series { return all.ofCertificate(o, &m.issuances) }, m.issuances.forget)
	observe(c, all, "order", func(*api.Order) series { return nil }, m.paces.forget)
	observe(c, all, "challenge", func(o *api.Challenge) series {
		return oneOf(all.challenge, o.Status.State, states, o.Spec.DNSName, o.Status.Reason, strconv.FormatBool(o.Status.Processing), o.Name, o.Namespace, o.Spec.Type)
	}, func(uid types.UID) {
		m.paces.forget(uid)
		m.nameHolders.forget(uid)
		m.answers.Delete(uid)
	})
	observe(c, all, "issuer", func(o *api.Issuer) series {
		return readiness(all.issuerReady, o.Status.Conditions, o.Name, o.Namespace)
	}, nil)
	if !m.Confined() {
		observe(c, all, "cluster-issuer", func(o *api.ClusterIssuer) series {
			return readiness(all.clusterIssuerReady, o.Status.Conditions, o.Name)
		}, nil)
	}
}

func observe[T any, P object[T]](c *pintle.Capability, all *metrics, kind string, seriesOf func(P) series, forget func(types.UID)) {
	pintle.When[T](c).On(pintle.Create, pintle.Update, pintle.Delete).Watch("observe-"+kind, func(_ context.Context, e *pintle.Event[T]) error {
		o := P(e.Object)
		key, current := objectKey{kind, detached(o.GetNamespace()), detached(o.GetName())}, seriesOf(o)
		if e.Operation == pintle.Delete && forget != nil {
			forget(o.GetUID())
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.objects[key] = current; e.Operation == pintle.Delete || current == nil {
			delete(all.objects, key)
		}
		return nil
	}, pintle.Workers(1))
}
