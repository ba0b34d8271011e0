package controller

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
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
	signer    *api.Issuer
	unusable  error
	obstacles decide.Obstacles
	ca        *decide.Authority
	// remark is added to the message of Ready.
	remark string
}

func (m *module) certificate(ctx context.Context, run *pintle.Run[api.Certificate]) error {
	c := run.Object
	r := &certificateRun{module: m, run: run, Facts: decide.Facts{Certificate: c}, spec: &c.Spec, status: &c.Status, began: time.Now()}
	report := validate.Certificate(r.spec)
	showUnsupported(&r.status.Conditions, report, c.Generation)
	if len(validation.IsDNS1123Subdomain(r.spec.SecretName)) > 0 {
		r.showNoSecret("InvalidSpec", report.Problem())
		return nil
	}
	owner, err := r.gather(ctx)
	if err != nil {
		return err
	}
	if owner != c.Name {
		r.status.Conditions.Remove(api.Issuing)
		r.showNoSecret(decide.IncorrectCertificate, decide.BelongsTo(r.spec.SecretName, owner))
		return r.dropSpentKeys(ctx)
	}
	uncorrected := r.correctOwnership(ctx) // Its failure must not stop a renewal.
	r.verdict = r.Inspect()
	if problem := report.Problem(); problem != "" {
		r.obstacles.Unsupported = problem
	} else {
		err = r.maintain(ctx)
	}
	r.showReady(err != nil)
	if err == nil {
		err = r.dropSpentKeys(ctx)
	}
	return errors.Join(uncorrected, err)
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
		if err := r.findSigner(ctx); err != nil {
			return "", err
		}
	}
	if r.ca, err = r.authority(ctx, r.signer); err != nil {
		return "", err
	}
	rivals, err := r.certificatesBySecret.Lookup(ctx, c.Namespace+"/"+r.spec.SecretName)
	return decide.Owner(append(rivals, c), r.Secret).Name, err
}

// findSigner reads a built-in issuer, and notes what would keep it from signing.
func (r *certificateRun) findSigner(ctx context.Context) error {
	ref := r.spec.IssuerRef
	issuer, err := r.findIssuer(ctx, r.Certificate.Namespace, ref)
	if isUnmet(err) {
		r.unusable, r.obstacles = err, decide.Obstacles{Unsupported: r.OutOfReach(ref), IssuerNotReady: err.Error()}
		return nil
	} else if err != nil {
		return err
	}
	r.obstacles.Unsupported = decide.CannotSign(r.Features, issuer, r.Certificate)
	r.unusable = checkIssuer(issuer, ref)
	if r.unusable == nil {
		r.signer = issuer
	} else if issuer.Status.Conditions.Get(api.Ready).Status == metav1.ConditionFalse { // One that is merely unchecked is about to be.
		r.obstacles.IssuerNotReady = r.unusable.Error()
	}
	return nil
}

func (r *certificateRun) maintain(ctx context.Context) error {
	if r.Stored(r.verdict) {
		// The spec and the time may have moved on since, and a write of the status causes no further run.
		r.finish()
		if err := r.run.SaveStatus(ctx); err != nil {
			return err
		}
	}
	r.consultCA(ctx)
	reason, message := r.verdict.Reason, r.verdict.Message
	if reason == "" && r.Schedule(r.verdict, r.ca).IsDue(time.Now()) {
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

func (r *certificateRun) expired() bool {
	return r.verdict.Pair != nil && time.Now().After(r.verdict.Pair.Chain[0].NotAfter)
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
