package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/decl"
)

var byOwner = informer.NewIndex(func(item *informer.Item) ([]string, error) {
	if owner, ok := item.Label(ownerLabel); ok {
		return []string{owner}, nil
	}
	return nil, nil
})

func (r *Run) hasChildren() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.kept) > 0
}

func (r *Run) prunesAll() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pruneAll
}

// prune deletes the owner's children that this run neither applied nor kept. A run that touched
// none may have returned early by mistake, so it prunes only if it says so.
func (r *Run) prune(ctx context.Context) error {
	if !r.hasChildren() && !r.prunesAll() {
		return nil
	}
	r.mu.Lock()
	used := slices.Clone(r.used)
	r.mu.Unlock()
	sources, err := r.childSources(ctx, slices.Clone(used))
	if err != nil {
		return err
	}
	for _, source := range sources {
		if err := r.pruneSource(ctx, source, slices.Contains(used, source)); err != nil && !errors.Is(err, informer.ErrNotServed) && !errors.Is(err, informer.ErrOutOfScope) {
			return fmt.Errorf("pruning %s: %w", source.Resource, err)
		}
	}
	return r.recordKinds(ctx, func([]string) (kinds []string) {
		for _, source := range used {
			if source.Handle.AnyKind {
				kinds = append(kinds, kindName(source.Resource.GVK()))
			}
		}
		return kinds
	})
}

// childSources adds to those that the run used every other place where an earlier run may have left a child.
func (r *Run) childSources(ctx context.Context, sources []caches.Source) ([]caches.Source, error) {
	for _, h := range r.reconciler.Children() {
		kinds := []schema.GroupVersionKind{h.Resource.GVK()}
		if h.AnyKind {
			var err error
			if kinds, err = r.recordedKinds(); err != nil {
				return nil, err
			}
		}
		for _, kind := range kinds {
			_, source, err := caches.Open(ctx, h, kind)
			if err != nil && !errors.Is(err, informer.ErrNotServed) {
				return nil, err
			}
			if err == nil && !slices.Contains(sources, source) {
				sources = append(sources, source)
			}
		}
	}
	return slices.DeleteFunc(sources, func(s caches.Source) bool { return s.Handle.NeverPrune }), nil
}

func (r *Run) pruneSource(ctx context.Context, source caches.Source, used bool) error {
	if source.Handle.AnyKind && !used {
		// The owner has moved on from this kind, so it must not keep the kind's informer running.
		passing := newRun(r.reconciler, r.key)
		defer r.reconciler.tracker.discard(passing)
		ctx = caches.Track(ctx, passing)
	}
	items, err := source.List(ctx, r.reconciler.env, informer.Query{Index: byOwner, Value: r.ownerID()})
	if err != nil {
		return err
	}
	for _, item := range items {
		r.mu.Lock()
		kept := r.kept[childKey{item.Kind().GroupKind(), keyOf(item)}]
		r.mu.Unlock()
		if kept || item.Terminating() {
			continue
		}
		var meta metav1.PartialObjectMetadata
		if err := item.Decode(&meta); err != nil {
			return err
		}
		if !r.mayPrune(source.Handle, item, &meta) {
			continue
		}
		if err := r.holdBack(item); err != nil {
			return err
		}
		if err := r.reconciler.client.Delete(ctx, source.Ref(item.Namespace(), item.Name()), item.UID()); err != nil {
			return err
		}
		r.reconciler.metrics.wrote("prune")
		r.wrote(source, keyOf(item), "")
	}
	return nil
}

// holdBack spares a child after an incomplete list: what the list lacks may be what the child is for.
func (r *Run) holdBack(child *informer.Item) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.incomplete == nil {
		return nil
	}
	return &Halt{Reason: "ListIncomplete", Message: fmt.Sprintf("%s is kept, because %v", child, r.incomplete)}
}

// mayPrune asks for more proof than repairing does: the seal rules out copies,
// and the owner reference a child that was orphaned on purpose.
func (r *Run) mayPrune(h *decl.Handle, item *informer.Item, meta *metav1.PartialObjectMetadata) bool {
	applied := meta.Annotations[appliedAnnotation]
	if !strings.HasPrefix(applied, r.seal(keyOf(item))) || strings.HasSuffix(applied, neverPruneSuffix) {
		return false
	}
	if r.subject == nil || h.NoOwnerReference {
		return item.ControllerUID() == ""
	}
	return item.ControllerUID() == r.subject.item.UID()
}
