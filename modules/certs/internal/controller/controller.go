// Package controller declares the module's reconcilers and admission rules.
package controller

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
)

// module is what the reconcilers share.
type module struct {
	config.Config
	app *pintle.App

	secrets            *pintle.Reader[corev1.Secret]
	secretHeaders      *pintle.Reader[metav1.PartialObjectMetadata]
	liveSecrets        *pintle.Reader[corev1.Secret]
	editSecrets        *pintle.Editor[corev1.Secret]
	issuers            *pintle.Reader[api.Issuer]
	clusterIssuers     *pintle.Reader[api.ClusterIssuer] // nil when confined
	editIssuers        *pintle.Editor[api.Issuer]
	editClusterIssuers *pintle.Editor[api.ClusterIssuer]
	leases             *pintle.Reader[coordinationv1.Lease]

	certificates         *pintle.Reader[api.Certificate]
	certificatesBySecret *pintle.Index[api.Certificate]
	editCertificates     *pintle.Editor[api.Certificate]
	requests             *pintle.Reader[api.CertificateRequest]
	editRequests         *pintle.Editor[api.CertificateRequest]
	orders               *pintle.Reader[api.Order]
	editOrders           *pintle.Editor[api.Order]
	challenges           *pintle.Reader[api.Challenge]
	challengesByName     *pintle.Index[api.Challenge]
	editChallenges       *pintle.Editor[api.Challenge]

	http        *http.Client
	accounts    accounts
	issuances   memory[issuanceMemory]
	paces       memory[pace]
	answers     answers
	nameHolders nameHolders
	shares      shares
	metrics     *metrics
	// renewalChecks bounds the Certificate workers that wait for a CA.
	renewalChecks chan struct{}
	renewalLine   line
	lastYield     atomic.Int64
}

// Register declares everything. It does no I/O.
func Register(app *pintle.App, cfg config.Config) error {
	m := &module{Config: cfg, app: app, metrics: newMetrics(), renewalChecks: make(chan struct{}, 4)}
	m.http = m.HTTPClient(30*time.Second, nil)
	c := m.capability("certs", "Issues and renews the certificates of cert-manager's kinds")
	registerKinds(c, cfg.GatewayAPI)
	m.declareHandles(c)

	m.declareReconcilers(c)
	m.declareShims(c)
	m.declareObservers(c)
	c.Go("leader-memory", m.forgetAfterTerm)
	m.declareChallenges()
	if m.Admission {
		m.declareAdmission()
	}
	if m.CAInjection {
		m.declareInjection()
	}
	return app.Metrics().Register(m.metrics)
}

// caTimeout bounds a run that calls a CA, which may make several calls of up to 90 seconds each.
const caTimeout = 10 * time.Minute

func (m *module) declareReconcilers(c *pintle.Capability) {
	pintle.When[api.Certificate](c).Reconcile("certificates", reconciler(m, "certificates-issuing", m.certificate, certificateOutcome),
		pintle.OwnStatus(), pintle.FieldManager(target.Manager), pintle.Workers(12),
		pintle.Resync(10*time.Hour), pintle.Backoff(250*time.Millisecond, 30*time.Second))
	pintle.When[api.CertificateRequest](c).Reconcile("requests", reconciler(m, "certificaterequests", m.request, requestOutcome),
		pintle.OwnStatus())
	pintle.When[api.Order](c).Reconcile("orders", reconciler(m, "orders", m.order, orderOutcome),
		pintle.OwnStatus(), pintle.Workers(workers), pintle.Timeout(caTimeout))

	// There are more workers than may wait for CAs, so that no number of slow ones holds up another kind of issuer.
	options := []pintle.ControllerOption{
		pintle.OwnStatus(), pintle.Backoff(time.Second, 30*time.Second), pintle.Workers(workers + 4), pintle.Timeout(caTimeout),
	}
	issuer := func(ctx context.Context, r *pintle.Run[api.Issuer]) error {
		return m.issuer(ctx, r.Object, r.RequeueAfter)
	}
	pintle.When[api.Issuer](c).Reconcile("issuers", reconciler(m, "issuers", issuer, issuerOutcome), options...)
	if m.Confined() {
		return
	}
	shared := func(ctx context.Context, r *pintle.Run[api.ClusterIssuer]) error {
		return m.issuer(ctx, (*api.Issuer)(r.Object), r.RequeueAfter)
	}
	outcome := func(o *api.ClusterIssuer) error { return issuerOutcome((*api.Issuer)(o)) }
	pintle.When[api.ClusterIssuer](c).Reconcile("cluster-issuers", reconciler(m, "clusterissuers", shared, outcome), options...)
}

func (m *module) capability(name, description string) *pintle.Capability {
	scope := pintle.AllNamespaces()
	if m.Confined() {
		scope = pintle.Namespaces(m.Namespaces...)
	}
	return m.app.Capability(name, pintle.Description(description), scope)
}

func (m *module) declareHandles(c *pintle.Capability) {
	makes := pintle.Permit(pintle.CreateObjects, pintle.DeleteObjects)
	m.secrets = pintle.Reads[corev1.Secret](c)
	m.secretHeaders = pintle.Reads[metav1.PartialObjectMetadata](c, pintle.Resource{Version: "v1", Kind: "Secret", Plural: "secrets"})
	m.liveSecrets = pintle.Reads[corev1.Secret](c, pintle.Live(), pintle.WithManagedFields())
	m.editSecrets = pintle.Edits[corev1.Secret](c, makes, pintle.WithManagedFields())
	m.issuers = pintle.Reads[api.Issuer](c)
	m.editIssuers = pintle.Edits[api.Issuer](c, pintle.Permit(pintle.EditStatus))
	if !m.Confined() {
		m.clusterIssuers = pintle.Reads[api.ClusterIssuer](c)
		m.editClusterIssuers = pintle.Edits[api.ClusterIssuer](c, pintle.Permit(pintle.EditStatus))
	}
	if m.LeaseNamespace != "" {
		m.leases = pintle.Reads[coordinationv1.Lease](c, pintle.Namespaces(m.LeaseNamespace), pintle.Names(config.Lease))
	}

	m.certificates = pintle.Reads[api.Certificate](c)
	m.certificatesBySecret = m.certificates.Index(func(o *api.Certificate) []string { return []string{o.Namespace + "/" + o.Spec.SecretName} })
	m.editCertificates = pintle.Edits[api.Certificate](c, makes)
	m.requests = pintle.Reads[api.CertificateRequest](c)
	m.editRequests = pintle.Edits[api.CertificateRequest](c, makes)
	m.orders = pintle.Reads[api.Order](c)
	m.editOrders = pintle.Edits[api.Order](c, makes)
	m.challenges = pintle.Reads[api.Challenge](c)
	m.challengesByName = m.challenges.Index(func(o *api.Challenge) []string { return []string{o.Spec.DNSName} })
	m.editChallenges = pintle.Edits[api.Challenge](c, makes, pintle.WithManagedFields())
}

func (m *module) secret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	secret, err := m.secrets.Get(ctx, namespace, name)
	if errors.Is(err, pintle.ErrNotFound) {
		return nil, lacking("Secret %s/%s does not exist", namespace, name)
	}
	return secret, err
}

func (m *module) secretValue(ctx context.Context, namespace string, ref api.SecretKeyRef) ([]byte, error) {
	secret, err := m.secret(ctx, namespace, ref.Name)
	if err != nil {
		return nil, err
	}
	if len(secret.Data[ref.Key]) == 0 {
		return nil, lacking("Secret %s/%s has no value %q", namespace, ref.Name, ref.Key)
	}
	return secret.Data[ref.Key], nil
}

type object[T any] interface {
	*T
	metav1.Object
}
