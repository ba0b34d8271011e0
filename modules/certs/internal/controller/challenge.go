package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
)

// interrupted starts the reason of a Challenge that failed through no fault of its owner's. Its Order is placed again at once.
const interrupted = "The shared responder was restarted during validation. "

const (
	// refreshEvery is how often a waiting Challenge reads its authorization and presents its record
	// again. Someone else may have settled the one, or removed the other.
	refreshEvery = 2 * time.Minute
	// hopelessCleanups is how often a clean-up that cannot succeed is tried.
	hopelessCleanups = 3
)

// A proof is one way to show control of a name. Each call is idempotent.
type proof interface {
	// present is called in every run. fresh says that it has not been called lately.
	present(ctx context.Context, fresh bool) error
	check(context.Context) error
	settle() time.Duration
	cleanUp(context.Context) error
	// exclusiveName is the DNS name at which challenges must take turns, or empty.
	exclusiveName(context.Context) (string, error)
	// String names what present leaves behind.
	String() string
}

type challenges struct {
	*module
	router   *router
	events   *pintle.Editor[corev1.Event]
	removals removals
}

type challengeRun struct {
	*challenges
	run    *pintle.Run[api.Challenge]
	spec   *api.ChallengeSpec
	status *api.ChallengeStatus
	pace   *pace
}

// declareChallenges uses a capability of its own, as only this reconciler has children to prune.
func (m *module) declareChallenges() {
	c := m.capability("certs-challenges", "Answers ACME challenges")
	all := &challenges{module: m, router: m.newRouter(c), events: pintle.Edits[corev1.Event](c, pintle.InAppNamespace(), pintle.Permit(pintle.CreateObjects))}
	pintle.When[api.Challenge](c).Where(needsWork).
		Reconcile("challenges", reconciler(m, "challenges", all.reconcile, challengeOutcome),
			pintle.OwnStatus(), pintle.FieldManager(finalizerManager), pintle.WithManagedFields(),
			pintle.Workers(workers), pintle.Backoff(firstWait, longestWait), pintle.Timeout(caTimeout)).
		Finalize(all.finalize, pintle.FinalizerName(finalizer), pintle.TakeOver(legacyFinalizer))
}

func (c *challenges) newRun(run *pintle.Run[api.Challenge]) *challengeRun {
	return &challengeRun{challenges: c, run: run, spec: &run.Object.Spec, status: &run.Object.Status, pace: c.paces.of(run.Object.UID)}
}

func (r *challengeRun) takeTurn(step func() error) error {
	return r.turn(r.pace, challengeKind.Kind, r.run.Object.Namespace, r.spec.IssuerRef, r.run.RequeueAfter, step)
}

// retryAfter shows an error, and sets the timer for the next attempt.
func (r *challengeRun) retryAfter(err error) {
	pause := acme.Pause(err)
	throttled, ok := errors.AsType[*dns01.ThrottledError](err)
	if r.pace.throttled = ok; ok {
		pause = throttled.RetryAfter
	}
	r.metrics.syncErrors.WithLabelValues("challenges").Inc()
	r.status.Reason = api.Clip(err.Error())
	r.run.RequeueAfter(r.pace.retry(pause))
}

func (c *challenges) reconcile(ctx context.Context, run *pintle.Run[api.Challenge]) error {
	if err := c.moveFinalizer(ctx, run.Object); err != nil {
		return err
	}
	r := c.newRun(run)
	if r.status.State.Final() && r.spec.Solver.HTTP01 != nil {
		run.PruneAll() // Its routes need not wait for a turn.
	}
	return r.takeTurn(func() error {
		if !r.status.State.Final() {
			if err := r.advance(ctx); r.pace.refused(err) {
				r.status.State, r.status.Reason = api.Errored, api.Clip(err.Error())
			} else if err != nil {
				r.retryAfter(err)
			}
			if !r.status.State.Final() {
				return nil
			}
			// The Order goes on from here, however the clean-up fares.
			if err := run.SaveStatus(ctx); err != nil {
				return err
			}
		}
		if err := r.cleanUp(ctx); err != nil {
			reason := r.status.Reason
			if r.retryAfter(err); r.status.State.Failed() {
				r.status.Reason = reason
			}
		}
		return nil
	})
}

func (r *challengeRun) proof(ctx context.Context) (proof, error) {
	if r.spec.Solver.HTTP01 != nil {
		return r.router.proof(r.run)
	}
	return r.newDNSProof(ctx, r.run.Object)
}

func (r *challengeRun) advance(ctx context.Context) error {
	proof, err := r.proof(ctx)
	if err != nil {
		return err
	}
	issuer, client, err := r.acmeOf(ctx, r.run.Object.Namespace, r.spec.IssuerRef)
	if err != nil {
		return err
	}
	// Whoever may create a Challenge must not be able to aim an issuer's credentials elsewhere, or publish another account's key with them.
	if !r.status.Processing && r.spec.Solver.HTTP01 == nil &&
		!slices.ContainsFunc(issuer.Spec.ACME.Solvers, func(s api.Solver) bool { return decide.SameSolver(s, r.spec.Solver) }) {
		return lacking("its solver is not one of those of %s", r.spec.IssuerRef)
	}
	if key, err := answerTo(client, r.spec.Solver, r.spec.Token); !r.status.Processing && (err != nil || key != r.spec.Key) {
		return lacking("its key is not that of the account of %s", r.spec.IssuerRef)
	}
	exclusive, err := proof.exclusiveName(ctx)
	if err != nil {
		return err
	}
	if exclusive != "" {
		if held, err := r.holdName(ctx, exclusive); !held {
			return err
		}
	}
	fresh := time.Since(r.pace.refreshed) > refreshEvery || r.removals.since(r.spec.Key, r.pace.refreshed)
	if fresh || r.pace.accepted || r.status.State == api.Processing {
		if err := r.poll(ctx, client); err != nil || r.status.State.Final() {
			return err
		}
	}
	if !r.status.Processing {
		r.status.Processing = true
		if err := r.run.SaveStatus(ctx); err != nil {
			return err
		}
	}
	// What was presented before, perhaps by cert-manager, may still do when presenting it again fails.
	unpresented := r.present(ctx, proof, fresh, exclusive != "")
	if unpresented != nil {
		if unpresented = fmt.Errorf("presenting %s: %w", proof, unpresented); !r.status.Presented {
			return unpresented
		}
	}
	if !r.status.Presented || r.status.PresentedAt == nil {
		r.status.Presented, r.status.PresentedAt, r.pace.waits = true, api.Stamp(time.Now()), 0
	}
	if r.status.State == api.Processing {
		return nil
	}
	if ready, err := r.selfCheck(ctx, proof); err != nil {
		return cmp.Or(unpresented, err)
	} else if !ready {
		return nil
	}
	r.pace.accepted = true // even if the answer, or the record of it, is lost
	if err := client.Accept(ctx, r.spec.URL); err != nil {
		if !acme.Refused(err) {
			return err
		}
		// Some CAs refuse a second acceptance, such as that of a shared authorization.
		if failure := r.poll(ctx, client); failure != nil || r.status.State != api.Pending {
			return failure
		}
		return err
	}
	r.status.State, r.status.Reason, r.pace.waits = api.Processing, "The CA is validating it", 0
	r.run.RequeueAfter(r.pace.next(0))
	return nil
}

// present repeats the proof from time to time, in case someone has removed it. A provider that
// takes one value at a time may add another at each call, so it is called once, unless the name was contested.
func (r *challengeRun) present(ctx context.Context, proof proof, fresh, once bool) error {
	unaccepted := r.status.State != api.Processing
	if !once {
		return proof.present(ctx, !r.status.Presented || fresh && unaccepted)
	}
	needed := !r.pace.presented && (!r.status.Presented || r.pace.contested && unaccepted)
	err := proof.present(ctx, needed)
	r.pace.presented = r.pace.presented || needed && err == nil
	return err
}

// poll takes the state from the CA.
func (r *challengeRun) poll(ctx context.Context, client *acme.Client) error {
	asked := time.Now()
	a, err := client.Authorization(ctx, r.spec.AuthorizationURL)
	if err != nil {
		return err
	}
	r.pace.refreshed = asked
	state, reason := api.StateOf(a.Status), "The authorization is "+a.Status
	for _, offer := range a.Challenges {
		if offer.Error != nil {
			reason = "The CA answered: " + offer.Error.Error()
		}
		if offer.URL == r.spec.URL && offer.Status != string(api.Pending) && !state.Final() {
			r.status.State = api.Processing
		}
	}
	if state == api.Invalid && r.status.Processing && !r.pace.accepted && r.spec.Solver.HTTP01 != nil && r.router.pods == nil {
		reason = interrupted + reason
	}
	switch {
	case state.Final():
		r.status.State, r.status.Reason, r.pace.waits = state, api.Clip(reason), 0
	case r.status.State == api.Processing:
		r.run.RequeueAfter(r.pace.next(a.RetryAfter))
	default:
		r.status.State = api.Pending
	}
	return nil
}

// selfCheck reports whether the CA may be asked: the proof is visible now, and was so a settle time ago.
func (r *challengeRun) selfCheck(ctx context.Context, proof proof) (ready bool, err error) {
	wait := func(until time.Time, why string) bool {
		left := time.Until(until)
		if left > 0 {
			r.status.Reason = why
			r.run.RequeueAfter(left)
		}
		return left <= 0
	}
	if instead := r.spec.Solver.WaitInsteadOfSelfCheck; instead != "" {
		// The stored time was rounded down.
		return wait(r.status.PresentedAt.Add(instead.Or(0)+time.Second), "Waiting "+string(instead)+" instead of a self-check"), nil
	}
	if err := proof.check(ctx); err != nil {
		r.pace.visible = time.Time{}
		return false, fmt.Errorf("the self-check has not passed yet: %w", err)
	}
	r.pace.visible = cmp.Or(r.pace.visible, time.Now())
	return wait(r.pace.visible.Add(proof.settle()), "The self-check passed; waiting "+proof.settle().String()+" for every server to follow"), nil
}
