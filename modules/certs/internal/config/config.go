// Package config is the module's options, checked and with their defaults.
package config

import (
	"cmp"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/lookup"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

// Config is described at certs.Options.
type Config struct {
	validate.Features
	Namespaces               []string
	ClusterResourceNamespace string
	LeaseNamespace           string
	DefaultIssuer            api.IssuerRef

	OwnerReferences, Admission, Approve, CAInjection, AmbientCredentials bool
	ApproveSigners                                                       []string

	Dial     lookup.Dial
	Resolver lookup.Resolver
	HTTP01   HTTP01

	OrderTimeout, CleanupTimeout, RetryFailedAfter, CARotationWindow time.Duration
}

type HTTP01 struct {
	SolverImage, Listen, AdvertiseIP string
	PathType                         networkingv1.PathType
	Nameservers                      []string
	CheckPort                        int
	Settle                           time.Duration
}

// Confined reports whether the module keeps to some namespaces, and so to Roles.
func (c Config) Confined() bool { return len(c.Namespaces) > 0 }

// SecretsOf returns the one namespace whose Secrets an issuer may use.
func (c Config) SecretsOf(issuer *api.Issuer) string {
	return cmp.Or(issuer.Namespace, c.ClusterResourceNamespace)
}

// AccountKey returns where an ACME issuer's key is.
func AccountKey(a *api.ACME) api.SecretKeyRef {
	return api.SecretKeyRef{Name: a.PrivateKeySecretRef.Name, Key: cmp.Or(a.PrivateKeySecretRef.Key, "tls.key")}
}

// Lease is the one that cert-manager's controller holds while it runs.
const Lease = "cert-manager-controller"

// HeldFor returns how much longer a Lease, which may be nil, is held.
func HeldFor(lease *coordinationv1.Lease) time.Duration {
	if lease == nil {
		return 0
	}
	s := lease.Spec
	if s.HolderIdentity == nil || *s.HolderIdentity == "" || s.RenewTime == nil || s.LeaseDurationSeconds == nil {
		return 0
	}
	return time.Until(s.RenewTime.Add(time.Duration(*s.LeaseDurationSeconds) * time.Second))
}
