package robustness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type saved struct {
	resource schema.GroupVersionResource
	object   *unstructured.Unstructured
}

// everything lists the owners last, after their children and whatever the app keeps beside them.
func (w *world) everything(ctx context.Context) ([]saved, error) {
	var all []saved
	for _, resource := range append(slices.Clone(childResources), leases, w.lane.tenants()) {
		list, err := w.api(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			owner, _, _ := strings.Cut(item.GetName(), "-")
			if slices.Contains(owners, owner) || resource == leases && !strings.HasSuffix(item.GetName(), "-leader") {
				all = append(all, saved{resource, &item})
			}
		}
	}
	return all, nil
}

func (w *world) backUp(ctx context.Context) (err error) {
	w.backup, err = w.everything(ctx)
	return err
}

// restore loses everything, and makes it again from the backup: with new UIDs, and without a status, owner references or managedFields.
func (w *world) restore(ctx context.Context, running bool) error {
	if err := w.stop(); err != nil {
		return err
	}
	if err := w.wipe(ctx); err != nil {
		return err
	}
	if running {
		if err := w.start(ctx); err != nil {
			return err
		}
	}
	seen := observed{}
	for _, s := range w.backup {
		o := s.object.DeepCopy()
		delete(o.Object, "status")
		delete(o.Object, "metadata")
		o.SetName(s.object.GetName())
		o.SetLabels(s.object.GetLabels())
		o.SetAnnotations(s.object.GetAnnotations())
		o.SetFinalizers(s.object.GetFinalizers())
		created, err := w.api(s.resource).Create(ctx, o, metav1.CreateOptions{FieldManager: "restore"})
		if s.resource == leases && apierrors.IsAlreadyExists(err) {
			continue // The running app has made the barrier's again.
		} else if err != nil {
			return fmt.Errorf("restoring %s: %w", o.GetName(), err)
		}
		seen[o.GetName()] = created
	}
	w.noteUIDs(seen)
	return nil
}

func (w *world) wipe(ctx context.Context) error {
	done, err := w.poll(func() (bool, error) {
		all, err := w.everything(ctx)
		for _, s := range all {
			name := s.object.GetName()
			err = errors.Join(err, unlessGone(w.api(s.resource).Delete(ctx, name, metav1.DeleteOptions{})))
			if len(s.object.GetFinalizers()) > 0 {
				err = errors.Join(err, unlessGone(w.patch(ctx, s.resource, name, `{"metadata":{"finalizers":null}}`)))
			}
		}
		return len(all) == 0, err
	})
	if err == nil && !done {
		return errors.New("the namespace could not be emptied")
	}
	return err
}
