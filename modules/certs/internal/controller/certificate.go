package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

// certificateRun is one reconcile of a Certificate, which alone writes its status and its Secret.
type certificateRun struct {
	*module
	decide.Facts
	run     *pintle.Run[api.Certificate]
	spec    *api.CertificateSpec
	status  *api.CertificateStatus
	verdict decide.Verdict
	began   time.Time

	// signer is nil for an external issuer, and when unusable says why a built-in one cannot sign.
	signer   *api.Issuer
	unusable error
	ca       *decide.Authority
	// remark is added to the message of Ready.
	remark string
}

func (m *module) certificate(ctx context.Context, run *pintle.Run[api.Certificate]) error {
	c := run.Object
	r := &certificateRun{module: m, run: run, Facts: decide.Facts{Certificate: c}, spec: &c.Spec, status: &c.Status, began: time.Now()}
	report := validate.Certificate(r.spec)
	showUnsupported(&r.status.Conditions, report, c.Generation)
	if len(validation.IsDNS1123Subdomain(r.spec.SecretName)) > 0 {
		r.set(api.Ready, false, "InvalidSpec", report.Problem())
		return nil
	}
	owner, err := r.gather(ctx)
	if err != nil {
		return err
	}
	if owner != c.Name {
		r.status.Conditions.Remove(api.Issuing)
		r.status.NotBefore, r.status.NotAfter, r.status.RenewalTime = nil, nil, nil
		r.set(api.Ready, false, decide.IncorrectCertificate, fmt.Sprintf("Secret %q belongs to Certificate %q: give this one another secretName", r.spec.SecretName, owner))
		return nil
	}
	r.verdict = r.Inspect()
	if problem := report.Problem(); problem != "" {
		r.remark = "; no certificate will be issued: " + problem
	} else {
		err = r.maintain(ctx)
	}
	// After an error the generation stays unobserved, so that what an edit calls for is still done.
	if err == nil || r.verdict.Reason != "" || r.expired() {
		r.showReady()
	}
	return err
}

func (r *certificateRun) set(kind string, holds bool, reason, message string) {
	r.status.Conditions.Set(kind, holds, reason, message, r.Certificate.Generation)
}

// gather reads the facts, and returns the name of the Certificate that may write the Secret.
func (r *certificateRun) gather(ctx context.Context) (owner string, err error) {
	c := r.Certificate
	if r.Secret, err = r.readSecret(ctx); err != nil {
		return "", err
	}
	if r.Requests, err = r.requests.ControlledBy(ctx, c); err != nil {
		return "", err
	}
	if !r.spec.IssuerRef.External() {
		if r.signer, r.unusable = r.readyIssuer(ctx, c.Namespace, r.spec.IssuerRef); retryable(r.unusable) != nil {
			return "", r.unusable
		}
	}
	if r.ca, err = r.authority(ctx, r.signer); err != nil {
		return "", err
	}
	rivals, err := r.certificatesBySecret.Lookup(ctx, c.Namespace+"/"+r.spec.SecretName)
	return decide.Owner(append(rivals, c), r.Secret).Name, err
}

func (r *certificateRun) maintain(ctx context.Context) error {
	if r.Stored(r.verdict) {
		// The spec and the time may have moved on since, and a write of the status causes no further run.
		if err := r.finish(ctx); err != nil {
			return err
		}
		if err := r.run.SaveStatus(ctx); err != nil {
			return err
		}
	}
	r.consultCA(ctx)
	reason, message := r.verdict.Reason, r.verdict.Message
	if due := r.renewalTime(); reason == "" && !due.IsZero() && !time.Now().Before(due) {
		reason, message = "Renewing", "The certificate is due for renewal"
	}
	issuing := r.status.Conditions.Get(api.Issuing)
	switch retry := time.Until(r.RetryAt(r.RetryFailedAfter)); {
	case issuing.Status == metav1.ConditionTrue && reason == "" && decide.IsMismatch(issuing.Reason):
		// The Secret was restored, or the edit undone.
		if err := r.abandon(ctx); err != nil {
			return err
		}
	case issuing.Status == metav1.ConditionTrue, reason == "":
	case retry > 0:
		r.run.RequeueAfter(retry)
	default:
		r.set(api.Issuing, true, reason, message)
	}

	var err error
	if r.status.Conditions.True(api.Issuing) {
		revision := r.status.Revision
		if err = r.issue(ctx); r.status.Revision != revision {
			return err
		} else if err != nil && !errors.Is(err, errSecretChanged) {
			r.progress("%v", err)
		}
	} else {
		err = r.dropOldRequests(ctx)
	}
	if r.verdict.Reason == "" {
		err = errors.Join(retryable(err), r.repair(ctx))
	}
	return retryable(err)
}

func (r *certificateRun) trusted() pki.Chain {
	if r.Secret == nil {
		return nil
	}
	chain, _ := pki.ParseChain(r.Secret.Data[target.CAKey]) // there may be none
	return chain
}

// renewalTime is zero when there is nothing to renew, or renewal is off.
func (r *certificateRun) renewalTime() time.Time {
	if r.verdict.Pair == nil || r.spec.Renewal.Policy == "Disabled" {
		return time.Time{}
	}
	due := decide.Renewal(r.spec, r.verdict.Pair.Chain[0], r.status.ACME)
	if r.ca != nil && r.verdict.Reason == "" {
		if at := r.ca.Reissue(r.verdict.Pair.Chain, r.trusted()); !at.IsZero() && at.Before(due) {
			return at
		}
	}
	return due
}

func (r *certificateRun) expired() bool {
	return r.verdict.Pair != nil && time.Now().After(r.verdict.Pair.Chain[0].NotAfter)
}

func (r *certificateRun) showReady() {
	r.status.NotBefore, r.status.NotAfter, r.status.RenewalTime = nil, nil, nil
	if pair := r.verdict.Pair; pair != nil {
		r.status.NotBefore, r.status.NotAfter = api.Stamp(pair.Chain[0].NotBefore), api.Stamp(pair.Chain[0].NotAfter)
		r.wakeAt(pair.Chain[0].NotAfter)
	}
	if due := r.renewalTime(); !due.IsZero() {
		r.status.RenewalTime = api.Stamp(due)
		r.wakeAt(due)
	}
	switch {
	case r.verdict.Reason != "":
		r.set(api.Ready, false, r.verdict.Reason, r.verdict.Message+r.remark)
	case r.expired():
		r.set(api.Ready, false, "Expired", "The certificate expired at "+stampText(r.status.NotAfter.Time)+r.remark)
	default:
		r.set(api.Ready, true, "Ready", "The certificate is up to date"+r.remark)
	}
}

func (r *certificateRun) wakeAt(t time.Time) {
	if wait, ok := waitFor(t, r.began, time.Now()); ok {
		r.run.RequeueAfter(wait)
	}
}

// waitFor also counts a time that passed during the run, however long that took. Stored times are rounded down to a second.
func waitFor(t, began, now time.Time) (wait time.Duration, ok bool) {
	return max(t.Sub(now), 250*time.Millisecond), t.After(began.Add(-time.Second))
}

func (r *certificateRun) dropOldRequests(ctx context.Context) error {
	keep := 1
	if limit := r.spec.RevisionHistoryLimit; limit != nil {
		keep = int(*limit)
	}
	for _, request := range r.Requests {
		if revision := request.Revision(); revision > 0 && revision <= r.status.Revision-keep && request.DeletionTimestamp == nil {
			if err := r.editRequests.Delete(ctx, request); err != nil {
				return err
			}
		}
	}
	return nil
}
