package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// fanOut keeps one ExternalSecret in each namespace that a ClusterExternalSecret names.
func (k *controller) fanOut(ctx context.Context, r *pintle.Run[api.ClusterExternalSecret]) (outcome error) {
	o, start := r.Object, time.Now()
	defer func() {
		k.memory.observe(k.memory.of(o.UID), "ClusterExternalSecret", &o.ObjectMeta, &o.Status, attempt{true, start, outcome})
	}()
	spec, problems := k.pool.ClusterExternal(o.Spec)
	if err := problems.Err(); err != nil {
		o.Status.SetReady(false, "", err.Error())
		return pintle.Stall("Invalid", "%s", err)
	}
	namespaces, err := k.pool.Namespaces.List(ctx)
	if err != nil {
		return err
	}
	children, err := k.byController.Lookup(ctx, string(o.UID))
	if err != nil {
		return err
	}
	want := api.ExternalSecret{Spec: spec.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: cmp.Or(spec.Name, o.Name), Labels: spec.Metadata.Labels, Annotations: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: o.APIVersion, Kind: "ClusterExternalSecret", Name: o.Name, UID: o.UID, Controller: new(true), BlockOwnerDeletion: new(true),
		}},
	}}
	maps.Copy(want.Annotations, spec.Metadata.Annotations)
	if value, forced := o.Annotations[api.ForceSync]; forced {
		want.Annotations[api.ForceSync] = value
	}
	namespaces = chosen(namespaces, spec)

	status := &o.Status
	status.ExternalSecretName, status.ProvisionedNamespaces, status.FailedNamespaces = want.Name, nil, nil
	fail := func(namespace string, err error) {
		status.FailedNamespaces = append(status.FailedNamespaces, api.FailedNamespace{Namespace: namespace, Reason: err.Error()})
	}
	for _, child := range children {
		_, stays := slices.BinarySearchFunc(namespaces, child.Namespace, func(ns *corev1.Namespace, name string) int { return cmp.Compare(ns.Name, name) })
		if child.Name != want.Name || !stays {
			if err := k.editExternals.Delete(ctx, child); err != nil {
				fail(child.Namespace, err)
			}
		}
	}
	for _, ns := range namespaces {
		if want.Namespace = ns.Name; ns.DeletionTimestamp != nil {
			continue
		}
		if err := k.provision(ctx, o, &want); err != nil {
			fail(ns.Name, err)
		} else {
			status.ProvisionedNamespaces = append(status.ProvisionedNamespaces, ns.Name)
		}
	}
	if len(status.FailedNamespaces) > 0 {
		status.SetReady(false, "", "one or more namespaces failed")
		r.RequeueAfter(30 * time.Second)
		example := status.FailedNamespaces[0]
		return pintle.Wait("NamespacesFailed", "one or more namespaces failed, such as %s: %s", example.Namespace, example.Reason)
	}
	if status.SetReady(true, "", ""); spec.RefreshTime.Value() > 0 {
		r.RequeueAfter(max(spec.RefreshTime.Value(), time.Second))
	}
	return nil
}

// chosen keeps the order, which is by name.
func chosen(namespaces []*corev1.Namespace, spec *api.ClusterExternalSpec) []*corev1.Namespace {
	var selectors []labels.Selector
	for _, s := range append(spec.Selectors, spec.Selector) {
		parsed, _ := metav1.LabelSelectorAsSelector(s) // it has been validated, and nil selects nothing
		selectors = append(selectors, parsed)
	}
	named := sets.New(spec.Namespaces...)
	return slices.DeleteFunc(namespaces, func(ns *corev1.Namespace) bool {
		return !named.Has(ns.Name) && !slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(ns.Labels)) })
	})
}

var errForeignChild = errors.New("external secret already exists in namespace")

func (k *controller) provision(ctx context.Context, owner *api.ClusterExternalSecret, want *api.ExternalSecret) error {
	have, err := k.externals.Get(ctx, want.Namespace, want.Name)
	if errors.Is(err, pintle.ErrNotFound) {
		_, err = k.editExternals.Create(ctx, want)
		return err
	}
	switch {
	case err != nil:
		return err
	case !metav1.IsControlledBy(have, owner):
		return errForeignChild
	case maps.Equal(have.Labels, want.Labels) && maps.Equal(have.Annotations, want.Annotations) && k.sameSpec(have.Spec, want.Spec):
		return nil
	}
	return k.editExternals.Edit(ctx, want.Namespace, want.Name, func(e *api.ExternalSecret) error {
		if !metav1.IsControlledBy(e, owner) {
			return errForeignChild
		}
		if e.Labels, e.Annotations = want.Labels, want.Annotations; !k.sameSpec(e.Spec, want.Spec) {
			e.Spec = want.Spec
		}
		return nil
	})
}

// sameSpec goes by meaning. Respelling "1h" as "1h0m0s" would raise the generation, and so replace generated passwords.
func (k *controller) sameSpec(a, b json.RawMessage) bool {
	if slices.Equal(a, b) {
		return true
	}
	first, problems := k.pool.External(a)
	second, _ := k.pool.External(b)
	return len(problems) == 0 && equality.Semantic.DeepEqual(first, second)
}
