// Package controller declares the module's reconcilers and admission rules.
package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
)

// module is what the reconcilers share.
type module struct {
	config.Config
	app *pintle.App

	secrets        *pintle.Reader[corev1.Secret]
	liveSecrets    *pintle.Reader[corev1.Secret]
	editSecrets    *pintle.Editor[corev1.Secret]
	issuers        *pintle.Reader[api.Issuer]
	clusterIssuers *pintle.Reader[api.ClusterIssuer] // nil when confined
	leases         *pintle.Reader[coordinationv1.Lease]

	certificates         *pintle.Reader[api.Certificate]
	certificatesBySecret *pintle.Index[api.Certificate]
	certificatesByOwner  *pintle.Index[api.Certificate]
	editCertificates     *pintle.Editor[api.Certificate]
	requests             *pintle.Reader[api.CertificateRequest]
	requestsByOwner      *pintle.Index[api.CertificateRequest]
	editRequests         *pintle.Editor[api.CertificateRequest]
	ordersByOwner        *pintle.Index[api.Order]
	editOrders           *pintle.Editor[api.Order]
	challengesByOwner    *pintle.Index[api.Challenge]
	editChallenges       *pintle.Editor[api.Challenge]

	http      *http.Client
	accounts  accounts
	issuances memory[issuanceMemory]
	paces     memory[pace]
	shares    shares
	metrics   *metrics
	// renewalChecks bounds the Certificate workers that wait for a CA.
	renewalChecks chan struct{}
	lastYield     atomic.Int64
}

// Register declares everything. It does no I/O.
func Register(app *pintle.App, cfg config.Config) error {
	m := &module{Config: cfg, app: app, metrics: newMetrics(), renewalChecks: make(chan struct{}, 4)}
	m.http = m.httpClient(nil)
	c := m.capability("certs", "Issues and renews the certificates of cert-manager's kinds")
	registerKinds(c, cfg.GatewayAPI)
	m.declareHandles(c)

	pintle.When[api.Certificate](c).Reconcile("certificates", unlessYielding(m, m.certificate),
		pintle.OwnStatus(), pintle.FieldManager(target.Manager), pintle.Workers(12), pintle.Resync(10*time.Hour), pintle.Backoff(250*time.Millisecond, 30*time.Second))
	pintle.When[api.CertificateRequest](c).Reconcile("requests", unlessYielding(m, m.request), pintle.OwnStatus())
	pintle.When[api.Order](c).Reconcile("orders", unlessYielding(m, m.order), pintle.OwnStatus(), pintle.Workers(workers))
	pintle.When[api.Issuer](c).Reconcile("issuers", unlessYielding(m, func(ctx context.Context, r *pintle.Run[api.Issuer]) error {
		return m.issuer(ctx, r.Object, r.RequeueAfter)
	}), pintle.OwnStatus(), pintle.Backoff(time.Second, 5*time.Minute))
	if !m.Confined() {
		pintle.When[api.ClusterIssuer](c).Reconcile("cluster-issuers", unlessYielding(m, func(ctx context.Context, r *pintle.Run[api.ClusterIssuer]) error {
			return m.issuer(ctx, (*api.Issuer)(r.Object), r.RequeueAfter)
		}), pintle.OwnStatus(), pintle.Backoff(time.Second, 5*time.Minute))
	}
	m.declareShims(c)
	m.declareObservers(c)
	m.declareChallenges()
	if m.Admission {
		m.declareAdmission()
	}
	if m.CAInjection {
		m.declareInjection()
	}
	return app.Metrics().Register(m.metrics)
}

func (m *module) capability(name, description string) *pintle.Capability {
	options := []pintle.CapabilityOption{pintle.Description(description)}
	if m.Confined() {
		options = append(options, pintle.Namespaces(m.Namespaces...))
	}
	return m.app.Capability(name, options...)
}

// scoped gives a handle the whole cluster, unless it is to inherit its capability's namespaces.
func (m *module) scoped(options ...pintle.HandleOption) []pintle.HandleOption {
	if m.Confined() {
		return options
	}
	return append(options, pintle.AllNamespaces())
}

func (m *module) declareHandles(c *pintle.Capability) {
	makes := m.scoped(pintle.Permit(pintle.CreateObjects, pintle.DeleteObjects))
	m.secrets = pintle.Reads[corev1.Secret](c, m.scoped()...)
	m.liveSecrets = pintle.Reads[corev1.Secret](c, m.scoped(pintle.Live(), pintle.WithManagedFields())...)
	m.editSecrets = pintle.Edits[corev1.Secret](c, makes...)
	m.issuers = pintle.Reads[api.Issuer](c, m.scoped()...)
	if !m.Confined() {
		m.clusterIssuers = pintle.Reads[api.ClusterIssuer](c)
	}
	if m.LeaseNamespace != "" {
		m.leases = pintle.Reads[coordinationv1.Lease](c, pintle.Namespaces(m.LeaseNamespace), pintle.Names(config.Lease))
	}

	m.certificates = pintle.Reads[api.Certificate](c, m.scoped()...)
	m.certificatesBySecret = m.certificates.Index(func(o *api.Certificate) []string { return []string{o.Namespace + "/" + o.Spec.SecretName} })
	m.certificatesByOwner = byOwner(m.certificates)
	m.editCertificates = pintle.Edits[api.Certificate](c, makes...)
	m.requests = pintle.Reads[api.CertificateRequest](c, m.scoped()...)
	m.requestsByOwner = byOwner(m.requests)
	m.editRequests = pintle.Edits[api.CertificateRequest](c, makes...)
	m.ordersByOwner = byOwner(pintle.Reads[api.Order](c, m.scoped()...))
	m.editOrders = pintle.Edits[api.Order](c, m.scoped(pintle.Permit(pintle.CreateObjects))...)
	m.challengesByOwner = byOwner(pintle.Reads[api.Challenge](c, m.scoped()...))
	m.editChallenges = pintle.Edits[api.Challenge](c, makes...)
}

type object[T any] interface {
	*T
	metav1.Object
}

func byOwner[T any, P object[T]](reader *pintle.Reader[T]) *pintle.Index[T] {
	return reader.Index(func(o *T) []string { return decide.ControllerOf(P(o)) })
}

// controlledBy looks in the owner's namespace alone, since anyone can write any UID into a reference.
func controlledBy[T any](ctx context.Context, index *pintle.Index[T], owner metav1.Object) ([]*T, error) {
	return index.Lookup(ctx, string(owner.GetUID()), pintle.In(owner.GetNamespace()))
}

// yielding reports whether cert-manager is running, and asks for a run when its Lease would lapse.
func (m *module) yielding(ctx context.Context, requeue func(time.Duration)) (bool, error) {
	if m.leases == nil {
		return false, nil
	}
	lease, err := orNil(m.leases.Get(ctx, m.LeaseNamespace, config.Lease))
	left := config.HeldFor(lease)
	if left <= 0 {
		return false, err
	}
	if minute := time.Now().Unix() / 60; m.lastYield.Swap(minute) != minute {
		pintle.Logger(ctx).Warn("no certificate is managed while cert-manager is running", "lease", m.LeaseNamespace+"/"+config.Lease)
	}
	requeue(left)
	return true, nil
}

func unlessYielding[T any](m *module, handler func(context.Context, *pintle.Run[T]) error) func(context.Context, *pintle.Run[T]) error {
	return func(ctx context.Context, r *pintle.Run[T]) error {
		if yielding, err := m.yielding(ctx, r.RequeueAfter); yielding || err != nil {
			return err
		}
		return handler(ctx, r)
	}
}

// orNil turns "not found" into nil.
func orNil[T any](object *T, err error) (*T, error) {
	if errors.Is(err, pintle.ErrNotFound) {
		return nil, nil
	}
	return object, err
}

// unmet is something that a user has to provide. It is shown in status, and
// is not retried: the run has read it, and so is repeated when it changes.
type unmet struct{ message string }

func (u *unmet) Error() string { return u.message }

func lacking(format string, args ...any) error { return &unmet{fmt.Sprintf(format, args...)} }

func isUnmet(err error) bool {
	_, ok := errors.AsType[*unmet](err)
	return ok
}

// retryable returns err unless it is unmet.
func retryable(err error) error {
	if isUnmet(err) {
		return nil
	}
	return err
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

// childName joins a parent's name and a suffix, within the limit on names.
func childName(parent, suffix string) string {
	if room := 253 - 1 - len(suffix); len(parent) > room {
		parent = strings.TrimRight(parent[:room-9], ".-") + "-" + digest(parent)[:8]
	}
	return parent + "-" + suffix
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func ownerReference(owner metav1.Object, resource pintle.Resource) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: resource.Group + "/" + resource.Version, Kind: resource.Kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}
}

// childMeta passes on a parent's labels and annotations, except those by which deployment tools would claim the child.
func childMeta(parent metav1.Object, resource pintle.Resource, name string) metav1.ObjectMeta {
	inherited := func(from map[string]string) map[string]string {
		kept := map[string]string{}
		for key, value := range from {
			domain, _, _ := strings.Cut(key, "/")
			if !slices.Contains([]string{"kubectl.kubernetes.io", "fluxcd.io", "argocd.argoproj.io", "applyset.kubernetes.io", "pintle.dev", "certs.pintle.dev"}, domain) {
				kept[key] = value
			}
		}
		return kept
	}
	return metav1.ObjectMeta{
		Name: name, Namespace: parent.GetNamespace(), Labels: inherited(parent.GetLabels()), Annotations: inherited(parent.GetAnnotations()),
		OwnerReferences: []metav1.OwnerReference{ownerReference(parent, resource)},
	}
}

func stampText(t time.Time) string { return t.UTC().Format(time.RFC3339) }
