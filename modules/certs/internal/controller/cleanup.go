package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

func (r *challengeRun) cleanUp(ctx context.Context) error {
	if r.spec.Solver.HTTP01 != nil {
		r.run.PruneAll()
	}
	if !r.status.Processing && !r.status.Presented {
		return nil
	}
	// Whatever comes of this attempt, others need not wait for the next.
	defer r.nameHolders.leave(r.run.Object.UID)
	proof, err := r.proof(ctx)
	if err == nil {
		err = r.holdNameToCleanUp(ctx, proof)
	}
	if err != nil {
		return fmt.Errorf("the proof for %s was not removed: %w", r.spec.DNSName, err)
	}
	defer r.removals.note(r.spec.Key) // a call that fails may still have removed it
	if err := proof.cleanUp(ctx); err != nil {
		return fmt.Errorf("%s was not removed: %w", proof, err)
	}
	r.status.Processing, r.status.Presented = false, false
	return nil
}

// finalize gives up in the end, so that a provider's failure cannot keep a namespace from being deleted.
func (c *challenges) finalize(ctx context.Context, run *pintle.Run[api.Challenge]) error {
	if yielding, err := c.yielding(ctx, run.RequeueAfter); yielding || err != nil {
		return cmp.Or(err, errYielding)
	}
	r, done := c.newRun(run), false
	if r.pace.cleanups == 0 {
		r.pace.waits = 0
	}
	if !r.pace.throttled { // a clean-up does not call the CA, whose pause may last for days
		r.pace.quietUntil = time.Time{}
	}
	_ = r.takeTurn(func() error {
		err := r.cleanUp(ctx)
		if done = err == nil; done {
			return nil
		}
		r.pace.cleanups++
		// A solver that could not present cannot clean up either, and must not hold up the one that replaces it.
		hopeless := isUnmet(err) || !r.status.Presented || time.Since(run.Object.DeletionTimestamp.Time) > c.CleanupTimeout
		if done = hopeless && r.pace.cleanups >= hopelessCleanups; done {
			r.reportLeftover(ctx, err)
		} else {
			r.retryAfter(err)
		}
		return nil
	})
	if !done {
		return pintle.Wait("CleaningUp", "%s", r.status.Reason)
	}
	return nil
}

// reportLeftover also writes to the app's namespace, since one that is being deleted takes no Events.
func (r *challengeRun) reportLeftover(ctx context.Context, cause error) {
	const reason = "LeftBehind"
	challenge, message := r.run.Object, fmt.Sprintf("%.900s. If it exists, remove it by hand", cause)
	r.run.Warning(reason, "%s", message)
	pintle.Logger(ctx).Warn("a challenge was not cleaned up", "error", cause.Error())
	_, err := r.events.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pintle.AppNamespace(ctx), GenerateName: "challenge-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: api.ACMEGroup + "/v1", Kind: challengeKind.Kind, Namespace: challenge.Namespace, Name: challenge.Name, UID: challenge.UID},
		Type:           corev1.EventTypeWarning, Reason: reason, Action: "CleanUp", Message: message,
		EventTime: metav1.NowMicro(), ReportingController: "pintle.dev/certs", ReportingInstance: "challenges",
	})
	if err != nil {
		pintle.Logger(ctx).Warn("the Event about it was not recorded", "error", err.Error())
	}
}
