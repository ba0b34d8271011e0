package controller

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

func checkStore[T api.Kind](k *controller, kind string) func(context.Context, *pintle.Run[T]) error {
	return func(ctx context.Context, r *pintle.Run[T]) error {
		o, start := api.Object(*r.Object), time.Now()
		o.Kind = kind
		defer func() { *r.Object = T(o) }()
		store := k.pool.Parse(&o)
		if k.pool.Foreign(store) {
			k.memory.forget(o.UID)
			return nil
		}
		m := k.memory.of(o.UID)
		next, err := k.check(ctx, store, m, r.Waker())
		queued := errors.Is(err, errQueued)
		var outcome error
		switch {
		case queued:
		case errors.Is(err, stores.ErrReferent):
			o.Status.SetReady(true, "ValidationUnknown", "store validated")
		case err != nil:
			// All of the store's secrets wait for it, so its backoff stays short.
			r.RequeueAfter(15 * time.Second)
			outcome = failed(ctx, r, &o.Status, m, "InvalidProviderConfig", "InvalidProviderConfig", err)
		default:
			m.failures = 0
			o.Status.SetReady(true, "Valid", "store validated")
			r.RequeueAfter(next)
		}
		k.memory.observe(m, kind, &o.ObjectMeta, &o.Status, attempt{made: !queued, began: start, outcome: outcome})
		return outcome
	}
}

// check returns the time until the next one. That comes sooner if the store's token expires, or if the provider refuses a call.
func (k *controller) check(ctx context.Context, store *stores.Store, m *record, wake func()) (time.Duration, error) {
	session, err := k.pool.Session(ctx, store, "")
	if err != nil {
		k.memory.endErrand(m)
		return 0, err
	}
	store.Status.Capabilities = "ReadOnly"
	if session.Writes() {
		store.Status.Capabilities = "ReadWrite"
	}
	session.OnRefusal(wake)
	_, err = k.memory.await(ctx, m, session.Version, wake, k.waitingForChecks, func() (work, error) {
		return func(ctx context.Context) (retrieved, error) { return retrieved{}, session.Check(ctx) }, nil
	})
	next := wait.Jitter(store.CheckEvery(), 0.1)
	if expiry := session.Expiry(); !expiry.IsZero() {
		next = min(next, time.Until(expiry)+time.Second)
	}
	return max(next, time.Second), err
}
