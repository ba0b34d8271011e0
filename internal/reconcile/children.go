package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/kube"
)

// ErrNotOurs refuses to write over an object that something else made.
var ErrNotOurs = errors.New("it exists and is not ours")

type childKey struct {
	kind   schema.GroupKind
	object key
}

// child is one object that a run is applying or keeping.
type child struct {
	*Run
	source caches.Source
	key    key
	ref    kube.Ref
}

func (r *Run) child(ctx context.Context, h *decl.Handle, kind schema.GroupVersionKind, namespace, name string) (*child, error) {
	if RunOf(ctx) != r {
		return nil, errors.New("the context does not belong to the owner's run: pass on the one that the handler was given")
	}
	if h.Capability != r.reconciler.Capability {
		return nil, fmt.Errorf("%s is not of the capability of %s, whose children it could never prune: declare one there", h, r.reconciler.ID)
	}
	e, source, err := caches.Open(ctx, h, kind)
	if err != nil {
		return nil, err
	}
	if !source.Resource.ClusterScoped {
		namespace = cmp.Or(namespace, r.key.Namespace)
	}
	if err := source.Permit(ctx, e, namespace, name); err != nil {
		return nil, err
	}
	c := &child{Run: r, source: source, key: key{Namespace: namespace, Name: name}, ref: source.Ref(namespace, name)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept[childKey{source.Resource.GVK().GroupKind(), c.key}] = true
	if !slices.Contains(r.used, source) {
		r.used = append(r.used, source)
	}
	return c, nil
}

// cached returns nil if the cache of children does not hold it.
func (c *child) cached(ctx context.Context) (*informer.Item, *metav1.PartialObjectMetadata, error) {
	item, err := c.source.Get(ctx, c.reconciler.env, c.key.Namespace, c.key.Name)
	if kube.IsNotFound(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	var meta metav1.PartialObjectMetadata
	if err := item.Decode(&meta); err != nil {
		return nil, nil, err
	}
	return item, &meta, checkFormat(&meta.ObjectMeta, appliedAnnotation, ".")
}

// isOurs accepts any one of our marks, since losing the others is drift to repair.
func (c *child) isOurs(meta *metav1.PartialObjectMetadata) bool {
	controller := metav1.GetControllerOfNoCopy(meta)
	if controller != nil && !c.isOwner(controller) {
		return false
	}
	applied := meta.Annotations[appliedAnnotation]
	if strings.HasPrefix(applied, c.seal(c.key)) {
		return true
	}
	owner, labelled := meta.Labels[ownerLabel]
	return appliedFields(meta, c.reconciler.manager) != nil && (owner == c.ownerID() || !labelled && controller != nil)
}

// isOwner goes by name, so that an owner which was deleted and made again finds its children.
func (c *child) isOwner(ref *metav1.OwnerReference) bool {
	resource, owner := c.reconciler.Resource, c.Run.key
	return c.subject != nil && ref.Name == owner.Name && (owner.Namespace == "" || owner.Namespace == c.key.Namespace) &&
		schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == resource.GVK().GroupKind()
}

// Keep spares a child from pruning, and returns it.
func (r *Run) Keep(ctx context.Context, h *decl.Handle, kind schema.GroupVersionKind, namespace, name string) (codec.Object, error) {
	c, err := r.child(ctx, h, kind, namespace, name)
	if err != nil {
		return nil, err
	}
	item, meta, err := c.cached(ctx)
	if err != nil {
		return nil, fmt.Errorf("keeping %s: %w", c.ref, err)
	}
	if item == nil || !c.isOurs(meta) {
		return nil, kube.NotFound(c.ref)
	}
	return c.decode(item)
}

func (c *child) decode(item *informer.Item) (codec.Object, error) {
	stored := c.source.Handle.New()
	if err := item.Decode(stored); err != nil {
		return nil, err
	}
	if !c.source.Handle.ManagedFields {
		stored.(metav1.Object).SetManagedFields(nil)
	}
	return stored, nil
}

// Apply makes the cluster hold a child, and returns it as stored.
func (r *Run) Apply(ctx context.Context, h *decl.Handle, kind schema.GroupVersionKind, wanted codec.Object) (codec.Object, error) {
	if reflect.ValueOf(wanted).IsNil() {
		return nil, fmt.Errorf("%s: the child is nil", h)
	}
	meta := wanted.(metav1.Object)
	c, err := r.child(ctx, h, cmp.Or(kind, wanted.GetObjectKind().GroupVersionKind()), meta.GetNamespace(), meta.GetName())
	if err != nil {
		return nil, err
	}
	stored, err := c.apply(ctx, wanted)
	if err != nil {
		return nil, fmt.Errorf("applying %s: %w", c.ref, err)
	}
	return stored, nil
}

func (c *child) apply(ctx context.Context, wanted codec.Object) (codec.Object, error) {
	body, err := c.manifest(wanted)
	if err != nil {
		return nil, err
	}
	item, meta, err := c.cached(ctx)
	if err != nil {
		return nil, err
	}
	if item != nil && meta.DeletionTimestamp == nil && c.isOurs(meta) && body.isIntact(item, meta, c.reconciler.manager) {
		return c.decode(item)
	}
	if c.source.Handle.AnyKind {
		if err := c.recordKind(ctx, c.source.Resource.GVK()); err != nil {
			return nil, err
		}
	}

	var raw []byte
	client := c.reconciler.client
	err = kube.RetryOnConflict(ctx, func(again bool) error {
		if again {
			if meta, err = c.live(ctx); err != nil {
				return err
			}
		}
		uid, version, err := c.precondition(ctx, meta)
		if err != nil {
			return err
		}
		raw, err = client.Patch(ctx, c.ref, types.ApplyPatchType, c.reconciler.manager, body.encode(uid, version))
		if apierrors.IsInvalid(err) && !again { // a changed UID, or a field that is fixed in someone else's object
			return apierrors.NewConflict(c.ref.Resource.GVR().GroupResource(), c.key.Name, err)
		}
		return err
	})
	if errors.Is(err, ErrNotOurs) && item == nil {
		c.Unwatchable() // the cache holds only the app's children
	}
	if err != nil {
		return nil, err
	}
	c.reconciler.metrics.wrote("apply")
	stored := c.source.Handle.New()
	if err := codec.Decode(raw, stored, codec.Options{ManagedFields: c.source.Handle.ManagedFields}); err != nil {
		return nil, err
	}
	if stored.(metav1.Object).GetLabels()[caches.ManagedByLabel] != c.reconciler.env.App {
		return nil, fmt.Errorf("admission removed or changed its label %s, without which it cannot be watched", caches.ManagedByLabel)
	}
	c.wrote(c.source, c.key, stored.(metav1.Object).GetResourceVersion())
	return stored, nil
}

func (c *child) live(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
	raw, err := c.reconciler.client.Get(ctx, c.ref)
	if kube.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var meta metav1.PartialObjectMetadata
	if err := codec.Decode(raw, &meta, codec.Options{ManagedFields: true}); err != nil {
		return nil, err
	}
	return &meta, checkFormat(&meta.ObjectMeta, appliedAnnotation, ".")
}

// onlyIfAbsent is a resource version that no object has. An apply that carries it can create, but
// conflicts with whatever exists: so a new child needs no read first, and no race can take another's object.
const onlyIfAbsent = "1"

// precondition ties the apply to the object that was judged to be ours, or to there being none.
func (c *child) precondition(ctx context.Context, existing *metav1.PartialObjectMetadata) (types.UID, string, error) {
	if existing == nil {
		return "", onlyIfAbsent, nil
	}
	if c.isOurs(existing) {
		return existing.UID, "", nil
	}
	controller := metav1.GetControllerOfNoCopy(existing)
	switch {
	case controller != nil && !c.isOwner(controller):
		return "", "", fmt.Errorf("%w: %s %s controls it", ErrNotOurs, controller.Kind, controller.Name)
	case existing.Labels[ownerLabel] != "" && existing.Labels[ownerLabel] != c.ownerID():
		return "", "", fmt.Errorf("%w: it is the child of another object or reconciler", ErrNotOurs)
	case !c.source.Handle.Adopt:
		return "", "", fmt.Errorf("%w: delete it, or give the handle pintle.Adopt()", ErrNotOurs)
	}
	version, err := c.inheritFields(ctx, existing)
	return existing.UID, version, err
}
