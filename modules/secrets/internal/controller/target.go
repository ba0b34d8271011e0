package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/layout"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
)

type object = unstructured.Unstructured

// targetKind is the access to one kind. Its watch runs while some ExternalSecret's last run read through it.
type targetKind struct {
	name          string
	watched, live *pintle.Reader[metav1.PartialObjectMetadata]
	editor        *pintle.Editor[object]
}

// knownTarget is the last state of a target that was found right.
type knownTarget struct {
	uid     types.UID
	version string
	// digest covers keys, in a Secret that is shared with others, or else everything.
	digest string
	keys   []string
}

type target struct {
	layout.Target
	controller *controller
	kind       *targetKind
	editor     *pintle.Editor[object]
	name       string
	generic    bool
	known      *knownTarget
	wrote      bool
}

func (k *controller) newTarget(owner *api.ExternalSecret, spec *api.ExternalSpec, known *knownTarget) *target {
	t := &target{Target: layout.For((*api.Object)(owner), spec), controller: k, kind: k.secrets, known: known}
	if t.name, t.generic = t.Name(), spec.Target.Manifest != nil; t.generic {
		t.kind = k.generic[spec.Target.Manifest.GroupVersionKind()]
	}
	t.editor = t.kind.editor.As(t.Scheme.FieldManager(owner.Name))
	return t
}

func (t *target) String() string { return t.kind.name + " " + t.name }

func (t *target) edit(ctx context.Context, change func(*object) error) error {
	return t.editor.Edit(ctx, t.Owner.Namespace, t.name, change)
}

type inspection struct {
	exists, intact bool
	// adopted says that an ExternalSecret of this name wrote it, and relabelled that its marks were put back.
	adopted, relabelled bool
	refreshBy           time.Time
}

// inspect fetches the target only if it has changed since it was last found right.
// Where the content is right and the marks are not, it mends those if it may, with no need of a provider.
func (t *target) inspect(ctx context.Context, adopting, mayMend bool) (found inspection, err error) {
	if t.Spec.CreationPolicy == api.None {
		return found, nil
	}
	header, err := t.kind.watched.Get(ctx, t.Owner.Namespace, t.name)
	switch {
	case err == nil && header.UID == t.known.uid && header.ResourceVersion == t.known.version:
		return inspection{exists: true, intact: true, refreshBy: layout.RefreshBy(header)}, nil
	case errors.Is(err, pintle.ErrNotFound) && !t.generic:
		return found, nil
	case unlessGone(err) != nil:
		return found, fmt.Errorf("watching the %s: %w", t, err)
	}
	var seen knownTarget
	err = t.edit(ctx, func(o *object) error {
		found = inspection{exists: true, refreshBy: layout.RefreshBy(o)}
		if t.CheckOwner(o, o.GetUID() == t.known.uid) != nil {
			return nil
		}
		remembered := o.GetUID() == t.known.uid && t.DigestOf(o, t.known.keys) == t.known.digest
		// Another writer of a shared Secret stamps whatever it finds, so there the memory counts for more.
		stamped := t.Stamped(o) && (t.known.keys == nil || t.known.uid == "")
		found.adopted = adopting && t.WroteBefore(o) && (stamped || t.Spec.CreationPolicy != api.Owner)
		found.intact = remembered || stamped || found.adopted
		if seen = t.describe(o, t.OwnKeys(o)); remembered {
			seen = t.describe(o, t.known.keys)
		}
		if found.adopted || remembered && mayMend {
			before := o.DeepCopy()
			t.Stamp(o)
			found.relabelled = !reflect.DeepEqual(before, o)
		} else if remembered {
			seen.version = "" // to look again
		}
		return nil
	})
	if errors.Is(err, pintle.ErrNotFound) {
		return inspection{}, nil
	} else if err != nil {
		return found, t.explain(err)
	}
	if found.intact {
		*t.known = seen
	}
	return found, nil
}

func (t *target) describe(o *object, keys []string) knownTarget {
	if t.generic || !t.Spec.Merges() || len(keys) == 0 {
		keys = nil
	}
	known := knownTarget{uid: copyOf(o.GetUID()), version: copyOf(o.GetResourceVersion()), digest: t.DigestOf(o, keys)}
	for _, key := range keys {
		known.keys = append(known.keys, copyOf(key))
	}
	return known
}

func (t *target) write(ctx context.Context, content *render.Result, exists bool) error {
	var written []string
	for key := range content.Data {
		written = append(written, key)
	}
	var sent, stored *object
	var err error
	if !exists {
		sent = t.Blank()
		if err := t.Fill(sent, content); err != nil {
			return err
		}
		if stored, err = t.editor.Create(ctx, sent); err == nil {
			t.wrote, *t.known = true, t.describe(stored, written)
		}
	}
	if exists || apierrors.IsAlreadyExists(err) {
		var changed bool
		err = t.edit(ctx, func(o *object) error {
			before := o.DeepCopy()
			if err := cmp.Or(t.CheckOwner(o, o.GetUID() == t.known.uid), t.Fill(o, content)); err != nil {
				return err
			}
			sent, changed = o, !reflect.DeepEqual(before, o)
			return nil
		})
		if err == nil {
			t.wrote, *t.known = changed, t.describe(sent, written)
		}
	}
	if err == nil && t.wrote && t.generic {
		err = t.acceptDefaults(ctx, sent, stored, content)
	}
	return t.explain(err)
}

// acceptDefaults stamps what the server made of a write, so that its defaults do not count as drift. stored is the
// reply to a creation. An edit has none, and what is read after it may hold another's change. So a difference
// counts only if the same write once more changes nothing. If that never comes about, the target stays damaged.
func (t *target) acceptDefaults(ctx context.Context, sent, stored *object, content *render.Result) error {
	for range 3 {
		var seen knownTarget
		var found *object
		err := t.edit(ctx, func(o *object) error {
			seen = t.describe(o, nil)
			if seen.digest == t.DigestOf(sent, nil) || stored != nil && seen.digest == t.DigestOf(stored, nil) && o.GetGeneration() == stored.GetGeneration() {
				t.Accept(o)
				return nil
			}
			seen, found = knownTarget{}, o.DeepCopy()
			sent = o
			return cmp.Or(t.CheckOwner(o, o.GetUID() == t.known.uid), t.Fill(o, content))
		})
		if err != nil {
			return err
		}
		if stored = found; seen.uid != "" {
			*t.known = seen
			break
		}
	}
	return nil
}

// remove deletes the target only if this very ExternalSecret controls it.
func (t *target) remove(ctx context.Context) (bool, error) {
	header, err := t.kind.live.Get(ctx, t.Owner.Namespace, t.name)
	if err != nil {
		return false, t.explain(unlessGone(err))
	}
	if !metav1.IsControlledBy(header, t.Owner) {
		return false, fmt.Errorf("the provider has no values, but the %s is not this ExternalSecret's to delete", t)
	}
	err = t.kind.delete(ctx, header)
	return err == nil, t.explain(err)
}

func (k *targetKind) delete(ctx context.Context, header *metav1.PartialObjectMetadata) error {
	o := &object{}
	o.SetNamespace(header.Namespace)
	o.SetName(header.Name)
	o.SetUID(header.UID)
	return k.editor.Delete(ctx, o)
}

// removeFormer deletes what the ExternalSecret owned under another name or kind.
func (t *target) removeFormer(ctx context.Context) error {
	if t.Spec.CreationPolicy != api.Owner {
		return nil
	}
	kinds := []*targetKind{t.controller.secrets}
	for _, kind := range t.controller.generic {
		kinds = append(kinds, kind)
	}
	ours := pintle.Matching(labels.SelectorFromSet(labels.Set{api.CreatedByLabel: t.CreatedBy()}))
	for _, kind := range kinds {
		headers, err := kind.live.List(ctx, pintle.In(t.Owner.Namespace), ours)
		for _, header := range headers {
			// By UID, since two versions of one kind show the same object.
			if current := header.UID == t.known.uid || kind == t.kind && header.Name == t.name; !current && metav1.IsControlledBy(header, t.Owner) {
				err = cmp.Or(err, kind.delete(ctx, header))
			}
		}
		if err != nil && !errors.Is(err, pintle.ErrNotServed) {
			return fmt.Errorf("removing a former %s: %w", kind.name, err)
		}
	}
	return nil
}

// explain says why the API server refused a write. The framework has masked the values in its message, but
// not the names of keys and labels, which a template can make from a value. So those are cut off.
func (t *target) explain(err error) error {
	refused, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return err
	}
	status := refused.ErrStatus
	details := []string{fmt.Sprintf("%d %s", status.Code, status.Reason)}
	if status.Reason == metav1.StatusReasonInvalid && status.Details != nil {
		for _, c := range status.Details.Causes {
			field, _, _ := strings.Cut(c.Field, "[")
			details = append(details, strings.TrimPrefix(field+": "+c.Message, ": "))
		}
	}
	if len(details) == 1 {
		details = append(details, status.Message)
	}
	return refusedWrite{fmt.Sprintf("the API server refused the %s: %s", t, strings.Join(slices.Compact(details), ", ")), err}
}

// refusedWrite shows its own text, and keeps the API server's error for those who ask what sort it is.
type refusedWrite struct {
	text  string
	cause error
}

func (r refusedWrite) Error() string { return r.text }
func (r refusedWrite) Unwrap() error { return r.cause }
