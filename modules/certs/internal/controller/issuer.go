package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

// The reasons of the SigningCA condition.
const (
	firstSeen = "FirstSeen"
	rotated   = "Rotated"
)

// issuer reconciles an Issuer, or a ClusterIssuer in the guise of one.
func (m *module) issuer(ctx context.Context, issuer *api.Issuer, requeue func(time.Duration)) error {
	conditions, spec := &issuer.Status.Conditions, &issuer.Spec
	showUnsupported(conditions, m.Issuer(spec), issuer.Generation)
	if spec.CA == nil {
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
		reason, err = m.register(ctx, issuer)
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
	conditions := &issuer.Status.Conditions
	if seen := conditions.Get(api.SigningCA); seen.Message != fingerprint(ca) {
		how := rotated
		if seen.Type == "" {
			how = firstSeen
		}
		conditions.Remove(api.SigningCA)
		conditions.Set(api.SigningCA, true, how, fingerprint(ca), 0)
	}
	return "KeyPairVerified", nil
}

func fingerprint(ca *pki.Pair) string {
	return fmt.Sprintf("The CA's chain has the digest %.16x", sha256.Sum256(ca.Chain.PEM()))
}

// signingCA reads a CA that may sign now, with as much of its chain as the Secret holds.
func signingCA(secret *corev1.Secret) (*pki.Pair, error) {
	name := secret.Namespace + "/" + secret.Name
	ca, err := pki.ParsePair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, lacking("Secret %s: %v", name, err)
	}
	roots, _ := pki.ParseChain(secret.Data[target.CAKey]) // there may be none
	ca.Chain = pki.Climb(ca.Chain[0], slices.Concat(ca.Chain, roots))
	if !ca.Chain[0].IsCA {
		return nil, lacking("the certificate in Secret %s is not a CA", name)
	}
	if expiry := ca.Chain.NotAfter(); time.Now().After(expiry) {
		return nil, lacking("the CA in Secret %s expired at %s", name, stampText(expiry))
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
	seen := issuer.Status.Conditions.Get(api.SigningCA)
	if err != nil || seen.Message != fingerprint(ca) || seen.LastTransitionTime == nil {
		return nil, retryable(err)
	}
	return &decide.Authority{Pair: ca, Since: seen.LastTransitionTime.Time, Rotated: seen.Reason == rotated, Window: m.CARotationWindow}, nil
}

// readyIssuer returns the built-in issuer that an object in a namespace refers to.
func (m *module) readyIssuer(ctx context.Context, namespace string, ref api.IssuerRef) (issuer *api.Issuer, err error) {
	switch kind := ref.Full().Kind; {
	case ref.External() || kind != api.IssuerKind && kind != api.ClusterIssuerKind || ref.Name == "" || strings.Contains(ref.Name, "/"):
		return nil, lacking("%s is not a built-in issuer", ref)
	case kind == api.IssuerKind:
		issuer, err = m.issuers.Get(ctx, namespace, ref.Name)
	case m.Confined():
		return nil, lacking("%s cannot be used: ClusterIssuers are not supported with --certs-namespaces", ref)
	default:
		var shared *api.ClusterIssuer
		shared, err = m.clusterIssuers.Get(ctx, "", ref.Name)
		issuer = (*api.Issuer)(shared)
	}
	if errors.Is(err, pintle.ErrNotFound) {
		return nil, lacking("%s does not exist", ref)
	} else if err != nil {
		return nil, err
	}
	// The status may be cert-manager's, and call an issuer ready that is not supported here.
	if problem := validate.Signer(&issuer.Spec).Problem(); problem != "" {
		return nil, lacking("%s cannot be used: %s", ref, problem)
	}
	if ready := issuer.Status.Conditions.Get(api.Ready); ready.Type == "" || !isCurrent(ready, issuer.Generation) {
		return nil, lacking("%s has not been checked yet", ref)
	} else if !issuer.Status.Conditions.True(api.Ready) {
		return nil, lacking("%s is not ready: %s", ref, ready.Message)
	}
	return issuer, nil
}

func isCurrent(c api.Condition, generation int64) bool {
	return c.ObservedGeneration == 0 || c.ObservedGeneration == generation
}
