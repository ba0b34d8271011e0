package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
	"github.com/pintle-dev/pintle/modules/secrets/internal/layout"
)

func objectOf(u *unstructured.Unstructured) (*api.Object, error) {
	var o api.Object
	raw, err := u.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(raw, &o)
	}
	return &o, err
}

// list returns nothing for a kind that is not installed.
func (p *Planner) list(ctx context.Context, kind, namespace string) (all []*api.Object, err error) {
	if api.IsClusterScoped(kind) {
		namespace = ""
	}
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := p.Cluster.Resource(api.ResourceOf(kind)).Namespace(namespace).List(ctx, options)
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("listing %ss: %w", kind, err)
		}
		for i := range page.Items {
			o, err := objectOf(&page.Items[i])
			if err != nil {
				return nil, fmt.Errorf("reading the %s %s: %w", kind, page.Items[i].GetName(), err)
			}
			all = append(all, o)
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}

func (p *Planner) get(ctx context.Context, kind, namespace, name string) (*api.Object, error) {
	if api.IsClusterScoped(kind) {
		namespace = ""
	}
	u, err := p.Cluster.Resource(api.ResourceOf(kind)).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return objectOf(u)
}

// Externals returns the named ExternalSecrets of a namespace, or with no names all of them.
func (p *Planner) Externals(ctx context.Context, namespace string, names []string) (all []*api.Object, err error) {
	if len(names) == 0 {
		return p.list(ctx, "ExternalSecret", namespace)
	}
	for _, name := range names {
		o, err := p.get(ctx, "ExternalSecret", namespace, name)
		if err != nil {
			return nil, fmt.Errorf("in the namespace %s: %w", namespace, err)
		}
		all = append(all, o)
	}
	return all, nil
}

type reference struct{ kind, namespace, name string }

// referencesOf returns the stores and generators that a spec names.
func referencesOf(spec *api.ExternalSpec, namespace string) (all []reference) {
	for _, source := range spec.Sources() {
		store := spec.StoreOf(source)
		ref := reference{store.Kind, namespace, store.Name}
		if source.Generator != nil {
			ref = reference{source.Generator.Kind, namespace, source.Generator.Name}
		} else if store.Kind == api.KindClusterStore {
			ref.namespace = ""
		}
		if !slices.Contains(all, ref) {
			all = append(all, ref)
		}
	}
	return all
}

// Live judges the objects of a namespace, or of all for "".
func (p *Planner) Live(ctx context.Context, namespace string) (findings []Finding, err error) {
	verdicts := map[reference]Verdict{}
	for _, kind := range append(api.Kinds(), "ClusterPushSecret", "ClusterGenerator") {
		objects, err := p.list(ctx, kind, namespace)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			f := p.judge(o)
			if kind == "ExternalSecret" && f.Verdict == Accepted {
				if f.Verdict, f.Detail, err = p.foresee(ctx, o, verdicts); err != nil {
					return nil, err
				}
			}
			verdicts[reference{kind, o.Namespace, o.Name}], findings = f.Verdict, append(findings, f)
		}
	}
	return findings, nil
}

// target returns nil if there is none.
func (p *Planner) target(ctx context.Context, t layout.Target) (*unstructured.Unstructured, error) {
	resource := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	if m := t.Spec.Manifest; m != nil {
		r := p.Targets[slices.Index(p.TargetKinds, m.GroupVersionKind())]
		resource = schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Plural}
	}
	found, err := p.Cluster.Resource(resource).Namespace(t.Owner.Namespace).Get(ctx, t.Name(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return found, err
}

// foresee follows the controller's decision at its first run.
func (p *Planner) foresee(ctx context.Context, o *api.Object, verdicts map[reference]Verdict) (Verdict, string, error) {
	spec, _ := p.External(o.Spec)
	for _, ref := range referencesOf(spec, o.Namespace) {
		switch verdict := verdicts[ref]; verdict {
		case Accepted:
		case Ignored:
			return Ignored, fmt.Sprintf("the %s %s is another controller's", ref.kind, ref.name), nil
		case "":
			return Blocked, fmt.Sprintf("the %s %s does not exist", ref.kind, ref.name), nil
		default:
			return Blocked, fmt.Sprintf("the %s %s is %s", ref.kind, ref.name, verdict), nil
		}
	}
	t := layout.Target{Owner: &o.ObjectMeta, Spec: spec.Target}
	found, err := p.target(ctx, t)
	if err != nil {
		return "", "", err
	}
	policy, status := spec.Target.CreationPolicy, o.Status
	if found != nil && policy != api.None {
		if err := t.CheckOwner(found, false); err != nil {
			return Blocked, err.Error(), nil
		}
	}
	repaired := policy != api.Orphan && policy != api.None
	_, closed := due.Blocked(spec.SyncWindows, time.Now())
	var why string
	switch {
	case status.SyncedResourceVersion == "" && spec.Once() && spec.Generates() && found != nil && t.WroteBefore(found) && (policy != api.Owner || t.Stamped(found)):
	case status.SyncedResourceVersion == "":
		why = "it has never synced"
	case status.SyncedResourceVersion != api.SyncedVersion(&o.ObjectMeta) && !spec.Once():
		why = "it was edited since its last sync"
	case repaired && found == nil && !strings.HasSuffix(status.Ready().Reason, "Missing"):
		why = "its target is missing"
	case repaired && found != nil && !t.Stamped(found):
		why = "its target does not match its hash"
	case status.Ready().Status != "True" && !spec.Once() && !spec.Generates():
		why = "its last sync failed"
	case spec.RefreshPolicy == api.Periodic && !spec.Once() && !closed && (status.RefreshTime == nil || time.Since(status.RefreshTime.Time) >= spec.RefreshInterval.Value()):
		why = "its refresh is due"
	}
	if why == "" {
		return Unchanged, "", nil
	} else if spec.Generates() {
		return Regenerate, why, nil
	}
	return Sync, why, nil
}
