package controller

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

const (
	finalizerDomain    = "externalsecrets.external-secrets.io/"
	namespaceFinalizer = finalizerDomain + "ces-" // and the name of a ClusterExternalSecret
)

// releaseFinalizers takes off those of External Secrets Operator. Owner references do their job here, so none is added.
// They stay on what another controller class serves, since that one may still be running.
func (k *controller) releaseFinalizers(c *pintle.Capability) {
	const ofStores = "secretstore.externalsecrets.io/finalizer"
	foreignStore := func(_ context.Context, o *api.Object) bool {
		var spec struct{ Controller string }
		return json.Unmarshal(o.Spec, &spec) == nil && spec.Controller != "" && spec.Controller != k.pool.Class
	}
	release(c, "store", ofStores, pintle.Edits[api.SecretStore](c, pintle.AllNamespaces()), foreignStore)
	release(c, "cluster-store", ofStores, pintle.Edits[api.ClusterSecretStore](c), foreignStore)
	release(c, "external-secret", finalizerDomain+"externalsecret-cleanup", k.editExternals, func(ctx context.Context, o *api.Object) bool {
		return k.foreign(ctx, o.Namespace, o.Spec)
	})
	// A ClusterExternalSecret has no class: every controller fans it out.
	release(c, "cluster-external-secret", finalizerDomain+"clusterexternalsecret-cleanup", pintle.Edits[api.ClusterExternalSecret](c),
		func(context.Context, *api.Object) bool { return false })

	fanOuts, namespaces := pintle.Reads[api.ClusterExternalSecret](c), pintle.Edits[corev1.Namespace](c)
	pintle.When[corev1.Namespace](c).Where(func(ns *corev1.Namespace) bool {
		return slices.ContainsFunc(ns.Finalizers, func(f string) bool { return strings.HasPrefix(f, namespaceFinalizer) })
	}).On(pintle.Create, pintle.Update).Watch("release-namespace", func(ctx context.Context, e *pintle.Event[corev1.Namespace]) error {
		return unlessGone(namespaces.Edit(ctx, "", e.Object.Name, func(ns *corev1.Namespace) error {
			ns.Finalizers = slices.DeleteFunc(ns.Finalizers, func(finalizer string) bool {
				name, stale := strings.CutPrefix(finalizer, namespaceFinalizer)
				if !stale || ns.DeletionTimestamp != nil {
					return stale
				}
				owner, err := fanOuts.Get(ctx, "", name)
				if err != nil {
					return true
				}
				spec, _ := k.pool.ClusterExternal(owner.Spec)
				return !k.foreign(ctx, ns.Name, spec.Spec) // the other controller would put it back, for ever
			})
			return nil
		}))
	}, pintle.Workers(2))
}

// foreign reports whether an ExternalSecret with this spec is another controller's.
func (k *controller) foreign(ctx context.Context, namespace string, raw json.RawMessage) bool {
	spec, _ := k.pool.External(raw)
	return k.sourcesIn(namespace).servedByAnother(ctx, spec)
}

// release waits until an object is deleted, so that taking over writes nothing. It looks again when a store changes or goes.
func release[T api.Kind](c *pintle.Capability, name, finalizer string, editor *pintle.Editor[T], foreign func(context.Context, *api.Object) bool) {
	pintle.When[T](c).Terminating().Reconcile("release-"+name, func(ctx context.Context, r *pintle.Run[T]) error {
		seen := api.Object(*r.Object)
		if !slices.Contains(seen.Finalizers, finalizer) || foreign(ctx, &seen) {
			return nil
		}
		return unlessGone(editor.Edit(ctx, seen.Namespace, seen.Name, func(current *T) error {
			if o := api.Object(*current); o.UID == seen.UID {
				o.Finalizers = slices.DeleteFunc(o.Finalizers, func(f string) bool { return f == finalizer })
				*current = T(o)
			}
			return nil
		}))
	}, pintle.Workers(2))
}

func unlessGone(err error) error {
	if errors.Is(err, pintle.ErrNotFound) {
		return nil
	}
	return err
}
