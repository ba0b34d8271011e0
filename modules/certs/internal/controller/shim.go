package controller

import (
	"context"
	"errors"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/shim"
)

func (m *module) declareShims(c *pintle.Capability) {
	pintle.When[networkingv1.Ingress](c).Where(shim.Wants).Reconcile("ingresses", deriving(m, "ingress-shim", shim.FromIngress))
	if m.GatewayAPI {
		pintle.When[api.Gateway](c).Where(func(g *api.Gateway) bool { return shim.NamesIssuer(g.Annotations) }).
			Reconcile("gateways", deriving(m, "gateway-shim", shim.FromGateway))
	}
}

// deriving returns the reconciler that keeps the Certificates which an object's annotations ask for.
func deriving[T any, P object[T]](m *module, controller string, derive func(P, api.IssuerRef) (shim.Derived, error)) handler[T] {
	keep := reconciler(m, controller, func(ctx context.Context, r *pintle.Run[T]) error {
		owner := P(r.Object)
		derived, err := derive(owner, m.DefaultIssuer)
		if err != nil {
			return lacking("%v", err)
		}
		for _, skipped := range derived.Skipped {
			r.Warning("BadConfig", "No Certificate is made: %s", skipped)
		}
		owned, err := m.certificates.ControlledBy(ctx, owner)
		for _, c := range owned {
			if !slices.Contains(derived.Referenced, c.Spec.SecretName) {
				err = errors.Join(err, m.editCertificates.Delete(ctx, c))
			}
		}
		for _, wanted := range derived.Certificates {
			err = errors.Join(err, m.keepDerived(ctx, owner, wanted, r.Warning))
		}
		return err
	}, nil)
	return func(ctx context.Context, r *pintle.Run[T]) error {
		err := keep(ctx, r)
		if isUnmet(err) {
			return pintle.Stall("BadConfig", "%v", err)
		}
		return err
	}
}

func (m *module) keepDerived(ctx context.Context, owner metav1.Object, wanted *api.Certificate, warn func(reason, format string, args ...any)) error {
	existing, err := orNil(m.certificates.Get(ctx, wanted.Namespace, wanted.Name))
	switch {
	case err != nil:
		return err
	case existing == nil:
		_, err := m.editCertificates.Create(ctx, wanted)
		return err
	case !metav1.IsControlledBy(existing, owner):
		return nil
	}
	change := shim.Update(existing, wanted)
	if len(change.Fields) == 0 && !change.Metadata {
		return nil
	}
	if len(change.Held) > 0 {
		warn("DormantChange", "Certificate %q differs from the annotations in %s, which cert-manager ignored. It follows at their next edit, or when it is deleted",
			wanted.Name, strings.Join(change.Held, ", "))
	}
	return m.editCertificates.Edit(ctx, wanted.Namespace, wanted.Name, func(c *api.Certificate) error {
		if metav1.IsControlledBy(c, owner) {
			shim.Update(c, wanted)
		}
		return nil
	})
}
