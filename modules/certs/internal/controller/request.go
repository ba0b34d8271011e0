package controller

import (
	"context"
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/names"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// request approves a CertificateRequest, and signs it if its issuer is built in.
func (m *module) request(ctx context.Context, r *pintle.Run[api.CertificateRequest]) error {
	request := r.Object
	conditions := &request.Status.Conditions
	ended := func(reason, message string) {
		conditions.Set(api.Ready, false, reason, message, 0)
		request.Status.FailureTime = api.Stamp(time.Now())
	}
	external := request.Spec.IssuerRef.External()
	if conditions.True(api.Denied) && !external && request.Status.FailureTime == nil {
		ended(api.ReasonDenied, "The request was denied: "+conditions.Get(api.Denied).Message)
	}
	if _, failed := request.Failure(); failed || request.Issued() {
		return nil
	}
	if approved, err := m.approve(ctx, r); !approved || external {
		return err
	}
	chain, ca, err := m.sign(ctx, request)
	switch {
	case isRefusal(err):
		ended(api.ReasonFailed, err.Error())
	case err != nil:
		conditions.Set(api.Ready, false, api.ReasonPending, err.Error(), 0)
		return retryable(err)
	default:
		request.Status.Certificate, request.Status.CA = chain, ca
		conditions.Set(api.Ready, true, api.ReasonIssued, "The certificate was issued", 0)
	}
	return nil
}

func (m *module) sign(ctx context.Context, request *api.CertificateRequest) (chain, ca []byte, err error) {
	csr, err := pki.ParseCSR(request.Spec.Request)
	if err != nil {
		return nil, nil, refuse("spec.request: %v", err)
	}
	issuer, err := m.readyIssuer(ctx, request.Namespace, request.Spec.IssuerRef)
	if err != nil {
		return nil, nil, err
	}
	template := pki.Template(&request.Spec, csr, time.Now())
	switch spec := issuer.Spec; {
	case spec.ACME != nil:
		chain, err = m.signByOrder(ctx, request, csr, spec.ACME)
		return chain, nil, err
	case spec.CA != nil:
		var signer *pki.Pair
		if signer, err = m.caOf(ctx, issuer); err != nil {
			return nil, nil, err
		}
		template.CRLDistributionPoints, template.OCSPServer, template.IssuingCertificateURL = spec.CA.CRLDistributionPoints, spec.CA.OCSPServers, spec.CA.IssuingCertificateURLs
		chain, ca, err = signer.Sign(template)
	default:
		var key crypto.Signer
		if key, err = m.keyOf(ctx, request, csr); err != nil {
			return nil, nil, err
		}
		template.CRLDistributionPoints = spec.SelfSigned.CRLDistributionPoints
		chain, err = pki.SelfSign(template, key)
		ca = chain
	}
	if err != nil {
		return nil, nil, refuse("Signing failed: %v", err)
	}
	return chain, ca, nil
}

// keyOf finds the key with which a request signs itself.
func (m *module) keyOf(ctx context.Context, request *api.CertificateRequest, csr *x509.CertificateRequest) (crypto.Signer, error) {
	if owner := metav1.GetControllerOfNoCopy(request); owner != nil {
		if memory := m.issuances.peek(owner.UID); memory != nil {
			if key := memory.key.Load(); key != nil && pki.SameKey(key.Public(), csr.PublicKey) {
				return key.Signer, nil
			}
		}
	}
	name := request.Annotations[api.PrivateKeySecretName]
	if name == "" {
		return nil, refuse("A self-signed request needs the annotation %s", api.PrivateKeySecretName)
	}
	encoded, err := m.secretValue(ctx, request.Namespace, api.SecretKeyRef{Name: name, Key: corev1.TLSPrivateKeyKey})
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(encoded)
	if err != nil || !pki.SameKey(key.Public(), csr.PublicKey) {
		return nil, lacking("Secret %q does not hold the key of the request", name)
	}
	return key, nil
}

func (m *module) signByOrder(ctx context.Context, request *api.CertificateRequest, csr *x509.CertificateRequest, issuer *api.ACME) ([]byte, error) {
	orders, err := m.orders.ControlledBy(ctx, request)
	if err != nil {
		return nil, err
	}
	if len(orders) == 0 {
		order, err := orderFor(request, csr, issuer)
		if err == nil {
			order, err = createNamed(ctx, m.orders, m.editOrders, order)
		}
		if err != nil {
			return nil, err
		}
		orders = append(orders, order)
	}
	switch order := orders[0]; {
	case order.Status.State.Failed():
		return nil, refuse("Order %q is %s: %s", order.Name, order.Status.State, order.Status.Reason)
	case order.Status.State == api.Valid && len(order.Status.Certificate) > 0:
		return order.Status.Certificate, nil
	case order.Status.Reason != "":
		return nil, lacking("Order %q is held up: %s", order.Name, order.Status.Reason)
	default:
		return nil, lacking("Order %q is under way", order.Name)
	}
}

func orderFor(request *api.CertificateRequest, csr *x509.CertificateRequest, issuer *api.ACME) (*api.Order, error) {
	spec := api.OrderSpec{
		Request: request.Spec.Request, IssuerRef: request.Spec.IssuerRef, CommonName: csr.Subject.CommonName,
		DNSNames: csr.DNSNames, IPAddresses: pki.Strings(csr.IPAddresses), Profile: issuer.Profile, Replaces: request.Annotations[replacesKey],
	}
	identifiers := slices.Concat(spec.DNSNames, spec.IPAddresses)
	switch {
	case len(csr.URIs)+len(csr.EmailAddresses) > 0:
		return nil, refuse("An ACME issuer cannot certify uris or emailAddresses")
	case len(identifiers) == 0, spec.CommonName != "" && !slices.Contains(identifiers, spec.CommonName):
		return nil, refuse("For an ACME issuer, the commonName %q must also be among dnsNames or ipAddresses", spec.CommonName)
	}
	if issuer.EnableDurationFeature {
		spec.Duration = request.Spec.Duration
	}
	name, err := names.Order(request.Name, spec)
	return &api.Order{ObjectMeta: childMeta(request, requestKind, name), Spec: spec}, err
}
