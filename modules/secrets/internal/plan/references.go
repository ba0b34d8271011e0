package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

type reference struct{ kind, namespace, name string }

func referenceTo(kind, namespace, name string) reference {
	if api.IsClusterScoped(kind) {
		namespace = ""
	}
	return reference{kind, namespace, name}
}

// judged is an object with its finding.
type judged struct {
	*api.Object
	*Finding
}

// inventory has the objects that were judged. Files can hold several of one name, such as one for each environment.
type inventory map[reference][]judged

func (all inventory) add(o judged) {
	ref := referenceTo(o.Object.Kind, o.Object.Namespace, o.Object.Name)
	all[ref] = append(all[ref], o)
}

// find prefers an object of the same file, and then one that is accepted. In files, one with no namespace may be in any.
func (all inventory) find(ref reference, file string) (found judged, exists bool) {
	candidates := all[ref]
	if len(candidates) == 0 {
		candidates = all[reference{ref.kind, "", ref.name}]
	}
	if len(candidates) == 0 {
		return found, false
	}
	i := slices.IndexFunc(candidates, func(o judged) bool { return o.File == file })
	if i < 0 {
		i = slices.IndexFunc(candidates, func(o judged) bool { return o.Verdict == Accepted })
	}
	return candidates[max(i, 0)], true
}

// referencesOf returns the stores and generators that a spec names.
func referencesOf(spec *api.ExternalSpec, namespace string) (all []reference) {
	for _, source := range spec.Sources() {
		store := spec.StoreOf(source)
		ref := referenceTo(store.Kind, namespace, store.Name)
		if source.Generator != nil {
			ref = reference{source.Generator.Kind, namespace, source.Generator.Name}
		}
		if !slices.Contains(all, ref) {
			all = append(all, ref)
		}
	}
	return all
}

// storesOf returns the stores that a PushSecret names or selects.
func (all inventory) storesOf(spec *api.PushSpec, namespace string) (refs []reference) {
	for _, store := range spec.Stores {
		wanted := referenceTo(store.Kind, namespace, store.Name)
		if store.Selector == nil {
			refs = append(refs, wanted)
			continue
		}
		for ref, candidates := range all {
			if ref.kind == wanted.kind && ref.namespace == wanted.namespace && stores.Selects(store.Selector, candidates[0].Labels) {
				refs = append(refs, ref)
			}
		}
	}
	slices.SortFunc(refs, func(a, b reference) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) })
	return slices.Compact(refs)
}

// externalSpecOf returns the spec of an ExternalSecret, or that which a ClusterExternalSecret hands out.
func (p *Planner) externalSpecOf(o *api.Object) *api.ExternalSpec {
	raw := o.Spec
	if o.Kind == "ClusterExternalSecret" {
		outer, _ := p.ClusterExternal(raw)
		raw = outer.Spec
	}
	spec, _ := p.External(raw)
	return spec
}

// dependencies returns the stores and generators of a valid object. For a ClusterExternalSecret, those are only the cluster's.
func (p *Planner) dependencies(o *api.Object, all inventory) []reference {
	switch o.Kind {
	case "ExternalSecret":
		return referencesOf(p.externalSpecOf(o), o.Namespace)
	case "ClusterExternalSecret":
		refs := referencesOf(p.externalSpecOf(o), "")
		return slices.DeleteFunc(refs, func(ref reference) bool { return !api.IsClusterScoped(ref.kind) })
	case "PushSecret":
		spec, _ := p.Push(o.Spec)
		refs := all.storesOf(spec, o.Namespace)
		if generator := spec.Selector.Generator; generator != nil {
			refs = append(refs, reference{generator.Kind, o.Namespace, generator.Name})
		}
		return refs
	}
	return nil
}

// followDependencies blocks an object whose store or generator would not be served, or cannot do what is asked.
// One that is absent counts only in a cluster.
func (p *Planner) followDependencies(o judged, all inventory) {
	for _, ref := range p.dependencies(o.Object, all) {
		switch found, exists := all.find(ref, o.File); {
		case !exists && p.Cluster != nil:
			o.Verdict, o.Detail = Blocked, fmt.Sprintf("the %s %s does not exist", ref.kind, ref.name)
			return
		case exists && found.Verdict != Accepted && found.Verdict != Ignored:
			o.Verdict, o.Detail = Blocked, fmt.Sprintf("the %s %s is %s", ref.kind, ref.name, found.Verdict)
			return
		}
	}
	if err := p.checkAbilities(o, all); err != nil {
		o.Verdict, o.Detail = Blocked, err.Error()
	}
}

// foreignPart returns what makes an object another controller's, or "". A PushSecret is that only if all its stores are.
func (p *Planner) foreignPart(o *api.Object, all inventory) string {
	refs := p.dependencies(o, all)
	isForeign := func(ref reference) bool {
		found, exists := all.find(ref, "")
		return exists && found.Verdict == Ignored
	}
	switch o.Kind {
	case "ExternalSecret":
		store := p.externalSpecOf(o).Store
		refs = append(refs, referenceTo(cmp.Or(store.Kind, api.KindStore), o.Namespace, store.Name))
	case "PushSecret":
		if slices.ContainsFunc(refs, func(ref reference) bool { return strings.HasSuffix(ref.kind, "Store") && !isForeign(ref) }) {
			return ""
		}
	default:
		return ""
	}
	if i := slices.IndexFunc(refs, isForeign); i >= 0 {
		return fmt.Sprintf("the %s %s is another controller's", refs[i].kind, refs[i].name)
	}
	return ""
}
