package controller

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// releaseFinalizers takes off those of External Secrets Operator. Owner references do their job here, so none is added.
func (k *controller) releaseFinalizers(c *pintle.Capability) {
	const ours, stores = "externalsecrets.external-secrets.io/", "secretstore.externalsecrets.io/finalizer"
	release(c, "external-secret", ours+"externalsecret-cleanup", k.editExternals)
	release(c, "cluster-external-secret", ours+"clusterexternalsecret-cleanup", pintle.Edits[api.ClusterExternalSecret](c))
	release(c, "store", stores, pintle.Edits[api.SecretStore](c, pintle.AllNamespaces()))
	release(c, "cluster-store", stores, pintle.Edits[api.ClusterSecretStore](c))

	stale := func(finalizer string) bool { return strings.HasPrefix(finalizer, ours+"ces-") }
	namespaces := pintle.Edits[corev1.Namespace](c)
	pintle.When[corev1.Namespace](c).Where(func(ns *corev1.Namespace) bool { return slices.ContainsFunc(ns.Finalizers, stale) }).
		On(pintle.Create, pintle.Update).Watch("release-namespace", func(ctx context.Context, e *pintle.Event[corev1.Namespace]) error {
		return unlessGone(namespaces.Edit(ctx, "", e.Object.Name, func(ns *corev1.Namespace) error {
			ns.Finalizers = slices.DeleteFunc(ns.Finalizers, stale)
			return nil
		}))
	}, pintle.Workers(2))
}

// release waits until an object is deleted, so that taking over writes nothing.
func release[T api.Kind](c *pintle.Capability, name, finalizer string, editor *pintle.Editor[T]) {
	pintle.When[T](c).Terminating().On(pintle.Create, pintle.Update).Watch("release-"+name, func(ctx context.Context, e *pintle.Event[T]) error {
		seen := api.Object(*e.Object)
		if !slices.Contains(seen.Finalizers, finalizer) {
			return nil
		}
		return unlessGone(editor.Edit(ctx, seen.Namespace, seen.Name, func(current *T) error {
			o := api.Object(*current)
			o.Finalizers = slices.DeleteFunc(o.Finalizers, func(f string) bool { return f == finalizer })
			*current = T(o)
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
