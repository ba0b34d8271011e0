package webhooktrust

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// environment is what the parts of a Manager share.
type environment struct {
	options Options
	client  *client // nil without a cluster
	report  *reporter
	metrics *metrics
	// changed tells the Manager that the certificate or the goal has changed.
	changed func()
	problem lastProblem
}

// An inputProblem is the reason of an Event and the label of a metric.
type inputProblem string

const (
	badBundle          inputProblem = "BadBundle"
	badCertificate     inputProblem = "BadCertificate"
	badClientCA        inputProblem = "BadClientCA"
	badKey             inputProblem = "BadKey"
	badSecret          inputProblem = "BadCASecret"
	expiredCertificate inputProblem = "CertificateExpired"
	unreadable         inputProblem = "CertificateUnreadable"
)

// about puts all Events on the Service, since those of cluster-scoped targets
// would need a grant in the namespace "default".
func (e *environment) about() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: e.options.Namespace, Name: e.options.Service}
}

func (e *environment) warn(reason string, err error) { e.report.warn(e.about(), reason, err.Error()) }

func (e *environment) badInput(reason inputProblem, err error) {
	if e.problem.set(err) {
		e.metrics.badInput.WithLabelValues(string(reason)).Inc()
	}
	e.warn(string(reason), err)
}

func (e *environment) goodInput() { e.problem.set(nil) }

func (e *environment) readTargets(ctx context.Context) ([]view, error) {
	if len(e.options.Targets) == 0 {
		return nil, nil
	}
	return e.client.readAll(ctx, e.options.ownership(), e.options.Targets)
}

// lastProblem tells a new problem from one that each poll finds again.
type lastProblem struct {
	mu  sync.Mutex
	err error
}

func (p *lastProblem) set(err error) (isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isNew = err != nil && (p.err == nil || p.err.Error() != err.Error())
	p.err = err
	return isNew
}

func (p *lastProblem) get() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}
