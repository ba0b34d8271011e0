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
		o := api.Object(*r.Object)
		o.Kind = kind
		defer func() { *r.Object = T(o) }()
		store := k.pool.Parse(&o)
		if k.pool.Foreign(store) {
			return nil
		}
		m := k.memory.of(o.UID)
		session, err := k.pool.Session(ctx, store, "")
		if errors.Is(err, stores.ErrReferent) {
			o.Status.SetReady(true, "ValidationUnknown", "store validated")
			return nil
		}
		if err == nil {
			o.Status.Capabilities = "ReadOnly"
			if session.Writes() {
				o.Status.Capabilities = "ReadWrite"
			}
			_, err = k.memory.await(ctx, m, session.Version, r.Waker(), func(ctx context.Context) (retrieved, error) { return retrieved{}, session.Check(ctx) })
		}
		if errors.Is(err, errQueued) {
			return nil
		}
		k.memory.endErrand(m)
		if err != nil {
			// All of the store's secrets wait for it, so its backoff stays short.
			r.RequeueAfter(15 * time.Second)
			return failed(ctx, r, &o.Status, m, "InvalidProviderConfig", "InvalidProviderConfig", err)
		}
		m.failures = 0
		o.Status.SetReady(true, "Valid", "store validated")
		r.RequeueAfter(wait.Jitter(max(store.CheckEvery(), time.Second), 0.1))
		return nil
	}
}
