package controller

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

// issuer reconciles an Issuer, or a ClusterIssuer in the guise of one.
func (m *module) issuer(ctx context.Context, issuer *api.Issuer, requeue func(time.Duration)) error {
	conditions, spec := &issuer.Status.Conditions, &issuer.Spec
	showUnsupported(conditions, m.Issuer(spec), issuer.Generation)
	if spec.CA == nil || decide.LastCheckedByCertManager(*conditions) {
		conditions.Remove(api.SigningCA)
	}
	var reason, message string
	var err error
	switch problem := validate.Signer(spec).Problem(); {
	case problem != "":
		reason, err = "InvalidConfig", lacking("%s", problem)
	case spec.SelfSigned != nil:
		reason = "IsReady"
	case spec.CA != nil:
		message = "The CA can sign"
		reason, err = m.verifyCA(ctx, issuer, requeue)
	default:
		message = "The ACME account is registered"
		if m.HTTP01.SolverImage == "" && slices.ContainsFunc(spec.ACME.Solvers, func(s api.Solver) bool { return s.HTTP01 != nil && s.HTTP01.Backend().PodTemplate != nil }) {
			message += "; podTemplate has no effect, as the shared responder needs no Pod"
		}
		reason, err = m.register(ctx, issuer, requeue)
	}
	if reason == "" { // nothing was learnt about the issuer
		return err
	}
	if err != nil {
		message = err.Error()
	}
	conditions.Set(api.Ready, err == nil, reason, message, issuer.Generation)
	if pause := acme.Pause(err); pause > 0 {
		requeue(pause)
		return nil
	}
	return retryable(err)
}

func showUnsupported(conditions *api.Conditions, report validate.Report, generation int64) {
	switch problem := report.Problem(); {
	case len(report.Invalid) > 0:
		conditions.Set(api.Unsupported, true, "InvalidSpec", problem, generation)
	case problem != "":
		conditions.Set(api.Unsupported, true, "UnsupportedField", problem, generation)
	default:
		conditions.Remove(api.Unsupported)
	}
}

func (m *module) verifyCA(ctx context.Context, issuer *api.Issuer, requeue func(time.Duration)) (reason string, err error) {
	secret, err := m.secret(ctx, m.SecretsOf(issuer), issuer.Spec.CA.SecretName)
	if isUnmet(err) {
		return "ErrGetKeyPair", err
	} else if err != nil {
		return "", err
	}
	ca, err := signingCA(secret)
	if err != nil {
		return "ErrInvalidKeyPair", err
	}
	requeue(time.Until(ca.Chain.NotAfter()) + time.Second)
	decide.RecordCA(&issuer.Status.Conditions, ca)
	return "KeyPairVerified", nil
}

func signingCA(secret *corev1.Secret) (*pki.Pair, error) {
	ca, err := decide.SigningCA(secret)
	if err != nil {
		return nil, lacking("%v", err)
	}
	return ca, nil
}

func (m *module) caOf(ctx context.Context, issuer *api.Issuer) (*pki.Pair, error) {
	secret, err := m.secret(ctx, m.SecretsOf(issuer), issuer.Spec.CA.SecretName)
	if err != nil {
		return nil, err
	}
	return signingCA(secret)
}

// authority returns nil unless the issuer, which may be nil, is a CA whose status is up to date.
func (m *module) authority(ctx context.Context, issuer *api.Issuer) (*decide.Authority, error) {
	if issuer == nil || issuer.Spec.CA == nil {
		return nil, nil
	}
	ca, err := m.caOf(ctx, issuer)
	if err != nil {
		return nil, retryable(err)
	}
	return decide.AuthorityOf(issuer.Status.Conditions, ca, m.CARotationWindow), nil
}

// readyIssuer returns the built-in issuer that an object in a namespace refers to.
func (m *module) readyIssuer(ctx context.Context, namespace string, ref api.IssuerRef) (*api.Issuer, error) {
	issuer, err := m.findIssuer(ctx, namespace, ref)
	if err != nil {
		return nil, err
	}
	if err := checkIssuer(issuer, ref); err != nil {
		return nil, err
	}
	return issuer, nil
}

func (m *module) findIssuer(ctx context.Context, namespace string, ref api.IssuerRef) (issuer *api.Issuer, err error) {
	switch kind := ref.Full().Kind; {
	case ref.External() || kind != api.IssuerKind && kind != api.ClusterIssuerKind || ref.Name == "" || strings.Contains(ref.Name, "/"):
		return nil, lacking("%s is not a built-in issuer", ref)
	case kind == api.IssuerKind:
		issuer, err = m.issuers.Get(ctx, namespace, ref.Name)
	case m.Confined():
		return nil, lacking("%s", m.OutOfReach(ref))
	default:
		var shared *api.ClusterIssuer
		shared, err = m.clusterIssuers.Get(ctx, "", ref.Name)
		issuer = (*api.Issuer)(shared)
	}
	if errors.Is(err, pintle.ErrNotFound) {
		return nil, lacking("%s does not exist", ref)
	}
	return issuer, err
}

// checkIssuer says why an issuer cannot sign now.
func checkIssuer(issuer *api.Issuer, ref api.IssuerRef) error {
	// The status may be cert-manager's, and call an issuer ready that is not supported here.
	if problem := validate.Signer(&issuer.Spec).Problem(); problem != "" {
		return lacking("%s cannot be used: %s", ref, problem)
	}
	switch ready := issuer.Status.Conditions.Get(api.Ready); {
	case ready.Type == "" || !isCurrent(ready, issuer.Generation):
		return lacking("%s has not been checked yet", ref)
	case ready.Status != metav1.ConditionTrue:
		return lacking("%s is not ready: %s", ref, ready.Message)
	}
	return nil
}

func isCurrent(c api.Condition, generation int64) bool {
	return c.ObservedGeneration == 0 || c.ObservedGeneration == generation
}
