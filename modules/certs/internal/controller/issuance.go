package controller

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
)

// The most requests that one Certificate makes in an hour, whatever the cause.
const (
	requestsPerHour     = 20
	acmeRequestsPerHour = 5
)

// replacesKey carries to the Order which certificate a request renews.
const replacesKey = "certs.pintle.dev/replaces"

type issuanceMemory struct {
	// key is that of the issuance under way. The self-signed issuer reads it too.
	key       atomic.Pointer[nextKey]
	requested []time.Time
	// lastRevision is what the latest of those was for.
	lastRevision int
	advice       *advice
	// outlook is nil when there is nothing to say. A scrape reads it.
	outlook atomic.Pointer[outlook]
}

// progress says in the Issuing condition what an issuance is waiting for.
func (r *certificateRun) progress(format string, args ...any) {
	r.set(api.Issuing, true, r.status.Conditions.Get(api.Issuing).Reason, fmt.Sprintf(format, args...))
}

// issue takes an issuance one step further.
func (r *certificateRun) issue(ctx context.Context) error {
	next := r.Next()
	var stale *api.CertificateRequest
	if next != nil {
		failure, failed := next.Failure()
		counted := r.status.LastFailureTime != nil && !r.status.LastFailureTime.Before(&next.CreationTimestamp)
		switch {
		case !decide.Asks(next, r.spec), counted && (failed || next.Issued() && r.rejects(next) != nil):
			stale, next = next, nil
		case failed:
			r.fail(cmp.Or(failure.Reason, api.ReasonFailed), fmt.Sprintf("CertificateRequest %q failed: %s", next.Name, failure.Message))
			return nil
		}
	}
	if next == nil && r.unusable != nil {
		return r.unusable
	}
	key, err := r.nextKey(ctx)
	if err != nil {
		return err
	}
	if next != nil {
		if csr, err := pki.ReadCSR(next.Spec.Request); err != nil || !pki.SameKey(csr.PublicKey, key.Public()) {
			stale, next = next, nil
		}
	}
	if next == nil {
		if next, err = r.newRequest(ctx, key, stale); err != nil {
			return err
		}
	}
	if next.Issued() {
		return r.store(ctx, next, key)
	}
	switch ready := next.Status.Conditions.Get(api.Ready); {
	case ready.Message != "":
		r.progress("Waiting for CertificateRequest %q: %s", next.Name, ready.Message)
	case r.signer == nil || !r.Approve:
		r.progress("Waiting for CertificateRequest %q to be approved, and signed by %s", next.Name, r.spec.IssuerRef)
	default:
		r.progress("Waiting for CertificateRequest %q", next.Name)
	}
	if r.Certificate.Annotations[api.IssueTemporary] == "true" && r.verdict.Pair == nil {
		return r.storeTemporary(ctx, key)
	}
	return nil
}

// newRequest replaces stale, which may be nil.
func (r *certificateRun) newRequest(ctx context.Context, key crypto.Signer, stale *api.CertificateRequest) (*api.CertificateRequest, error) {
	c, memory, limit := r.Certificate, r.issuances.of(r.Certificate.UID), requestsPerHour
	if r.signer != nil && r.signer.Spec.ACME != nil {
		limit = acmeRequestsPerHour
	}
	memory.requested = slices.DeleteFunc(memory.requested, func(t time.Time) bool { return time.Since(t) >= time.Hour })
	if len(memory.requested) >= limit && (memory.lastRevision > r.status.Revision || !r.pastHalfItsLife()) {
		until := memory.requested[0].Add(time.Hour)
		r.wakeAt(until)
		r.run.Warning("TooManyIssuances", "Something keeps causing new issuances, such as another writer of the Secret")
		return nil, lacking("%d certificates were requested within an hour; the next request waits until %s",
			len(memory.requested), api.TimeText(until))
	}
	csr, err := pki.NewCSR(r.spec, key)
	if err != nil {
		return nil, lacking("No signing request can be made of the spec: %v", err)
	}
	if stale != nil {
		if err := r.editRequests.Delete(ctx, stale); err != nil {
			return nil, err
		}
	}
	revision := strconv.Itoa(r.status.Revision + 1)
	name := childName(c.Name, revision)
	if taken, err := orNil(r.requests.Get(ctx, c.Namespace, name)); err != nil {
		return nil, err
	} else if taken != nil { // by the request of a restored or deleted Certificate
		name = childName(name, digest(string(c.UID), string(taken.UID))[:5])
	}
	request := &api.CertificateRequest{
		ObjectMeta: childMeta(c, certificateKind, name),
		Spec:       api.RequestSpec{Request: csr, IssuerRef: r.spec.IssuerRef, Duration: r.spec.Duration, IsCA: r.spec.IsCA, Usages: r.spec.Usages},
	}
	notes := request.Annotations
	notes[api.CertificateName], notes[api.CertificateRevision], notes[api.PrivateKeySecretName] = c.Name, revision, r.keySecretName()
	if r.wantsAdvice() {
		notes[replacesKey] = acme.CertificateID(r.verdict.Pair.Chain[0])
	}
	if request, err = r.editRequests.Create(ctx, request); err == nil {
		memory.requested, memory.lastRevision = append(memory.requested, time.Now()), r.status.Revision+1
	}
	return request, err
}

// pastHalfItsLife reports whether a renewal is timely.
// The hourly limit lets one such request pass, or it would expire short-lived certificates.
func (r *certificateRun) pastHalfItsLife() bool {
	if r.verdict.Reason != "" {
		return false
	}
	leaf := r.verdict.Pair.Chain[0]
	return time.Since(r.IssuedAt(leaf)) >= max(time.Until(leaf.NotAfter), time.Minute)
}

// rejects says why what an issuer returned must not reach the Secret.
func (r *certificateRun) rejects(request *api.CertificateRequest) error {
	chain, err := pki.ParseChain(request.Status.Certificate)
	if err != nil {
		return err
	}
	if csr, err := pki.ReadCSR(request.Spec.Request); err != nil || !pki.SameKey(csr.PublicKey, chain[0].PublicKey) {
		return lacking("it is for another key than was sent")
	}
	if time.Now().After(chain[0].NotAfter) {
		return lacking("it expired at %s", api.TimeText(chain[0].NotAfter))
	}
	return nil
}

func (r *certificateRun) store(ctx context.Context, request *api.CertificateRequest, key crypto.Signer) error {
	if err := r.rejects(request); err != nil {
		r.fail(decide.InvalidCertificate, fmt.Sprintf("The certificate of CertificateRequest %q was not stored: %v", request.Name, err))
		return nil
	}
	material, err := r.materialOf(request.Status.Certificate, key)
	if err != nil {
		return err
	}
	material.CA = request.Status.CA
	if err := r.write(ctx, material); err != nil {
		return err
	}
	r.finish()
	return nil
}

func (r *certificateRun) materialOf(crt []byte, key crypto.Signer) (target.Material, error) {
	chain, err := pki.ParseChain(crt)
	if err != nil {
		return target.Material{}, err
	}
	encoded, err := pki.EncodeKey(key, r.spec.PrivateKey.Encoding)
	return target.Material{Pair: &pki.Pair{Chain: chain, Key: key}, Key: encoded, Crt: crt}, err
}

// storeTemporary gives ingress controllers that need some certificate one that nobody trusts.
func (r *certificateRun) storeTemporary(ctx context.Context, key crypto.Signer) error {
	caKey, err := pki.NewKey(api.PrivateKey{Algorithm: api.ECDSA})
	if err != nil {
		return err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: r.spec.CommonName, SerialNumber: decide.TemporarySerial}, DNSNames: r.spec.DNSNames,
		NotBefore: time.Now(), NotAfter: time.Now().Add(api.DefaultDuration),
	}, &x509.Certificate{Subject: pkix.Name{CommonName: decide.TemporaryIssuer}}, key.Public(), caKey)
	if err != nil {
		return err
	}
	material, err := r.materialOf(pki.Chain{{Raw: der}}.PEM(), key)
	if err != nil {
		return err
	}
	material.Temporary = true
	return r.write(ctx, material)
}

// finish records an issuance whose certificate is in the Secret.
func (r *certificateRun) finish() {
	r.forgetKey()
	r.status.Revision++
	r.status.LastFailureTime, r.status.FailedIssuanceAttempts, r.status.ACME = nil, 0, nil
	r.status.Conditions.Remove(api.Issuing)
	r.verdict = r.Inspect()
	r.run.Event("Issuing", "Revision %d was issued", r.status.Revision)
}

// fail leaves the Secret as it is, and the request for people to read.
func (r *certificateRun) fail(reason, message string) {
	r.forgetKey()
	r.status.LastFailureTime = api.Stamp(time.Now())
	r.status.FailedIssuanceAttempts++
	retry := r.RetryAt(r.RetryFailedAfter)
	r.set(api.Issuing, false, reason, fmt.Sprintf("%s. The next attempt is at %s", message, api.TimeText(retry)))
	r.run.Warning(reason, "%s", api.Clip(message))
	r.wakeAt(retry)
}

func (r *certificateRun) abandon(ctx context.Context) error {
	if next := r.Next(); next != nil {
		if err := r.editRequests.Delete(ctx, next); err != nil {
			return err
		}
	}
	r.forgetKey()
	r.status.Conditions.Remove(api.Issuing)
	return nil
}
