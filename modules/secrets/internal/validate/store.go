package validate

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Scope returns what a store or a generator of this kind is trusted with.
func (r *Rules) Scope(kind string) provider.Scope {
	cluster := kind == api.KindClusterStore
	return provider.Scope{Cluster: cluster, Ambient: cluster || r.Ambient}
}

// Store parses the spec of either kind of store.
func (r *Rules) Store(o *api.Object) (s *api.StoreSpec, p Problems) {
	if s = new(api.StoreSpec); !decode(&p, "spec", o.Spec, s) {
		return s, p
	}
	var seconds uint32
	var interval api.Duration
	if s.RefreshInterval == nil || json.Unmarshal(s.RefreshInterval, &seconds) == nil {
		s.CheckEvery = time.Duration(seconds) * time.Second
	} else if json.Unmarshal(s.RefreshInterval, &interval) == nil {
		p.duration("spec.refreshInterval", &interval, 0)
		s.CheckEvery = interval.Value()
	} else {
		p.invalid("spec.refreshInterval", "must be a number of seconds, or a duration")
	}
	if s.CheckEvery <= 0 {
		s.CheckEvery = 5 * time.Minute
	}
	for i, c := range s.Conditions {
		p.selector(at("spec.conditions", i)+".namespaceSelector", c.Selector)
		for j, pattern := range c.Regexes {
			p.pattern(at(at("spec.conditions", i)+".namespaceRegexes", j), pattern)
		}
	}
	if len(s.Provider) != 1 {
		p.invalid("spec.provider", "needs exactly one provider")
		return s, p
	}
	for name, config := range s.Provider {
		r.provider(&p, "spec.provider."+name, name, config, o)
	}
	return s, p
}

func (r *Rules) provider(p *Problems, field, name string, config json.RawMessage, o *api.Object) {
	serving := r.Providers[name]
	if serving == nil {
		p.unsupported(field, "the provider "+name)
		return
	}
	p.add(field, serving.Validate(config, r.Scope(o.Kind)))
	var document any
	if o.Kind != api.KindClusterStore && o.Namespace != "" && json.Unmarshal(config, &document) == nil {
		p.confined(field, document, o.Namespace)
	}
}

// confined finds references into other namespaces early. The resolver is what stops them.
func (p *Problems) confined(field string, node any, namespace string) {
	switch node := node.(type) {
	case []any:
		for i, item := range node {
			p.confined(at(field, i), item, namespace)
		}
	case map[string]any:
		if named, _ := node["namespace"].(string); node["name"] != nil && named != "" && named != namespace {
			p.invalid(field+".namespace", "only a ClusterSecretStore may refer to another namespace")
		}
		for _, key := range slices.Sorted(maps.Keys(node)) {
			p.confined(field+"."+key, node[key], namespace)
		}
	}
}

// Push parses the spec of a PushSecret.
func (r *Rules) Push(raw json.RawMessage) (s *api.PushSpec, p Problems) {
	if s = new(api.PushSpec); !decode(&p, "spec", raw, s) {
		return s, p
	}
	p.oneOf("spec.updatePolicy", &s.UpdatePolicy, "Replace", "IfNotExists")
	p.oneOf("spec.deletionPolicy", &s.DeletionPolicy, api.None, api.Delete)
	p.duration("spec.refreshInterval", &s.RefreshInterval, time.Hour)
	if len(s.Stores) == 0 {
		p.invalid("spec.secretStoreRefs", "needs a store")
	}
	for i := range s.Stores {
		p.pushStore(at("spec.secretStoreRefs", i), &s.Stores[i])
	}
	switch secret, generator := s.Selector.Secret, s.Selector.Generator; {
	case count(secret != nil, generator != nil) != 1:
		p.invalid("spec.selector", "needs exactly one of secret and generatorRef")
	case generator != nil:
		p.generator("spec.selector.generatorRef", generator)
	case count(secret.Name != "", secret.Selector != nil) != 1:
		p.invalid("spec.selector.secret", "needs exactly one of name and selector")
	default:
		p.selector("spec.selector.secret.selector", secret.Selector)
	}
	for i := range s.Data {
		d, field := &s.Data[i], at("spec.data", i)
		p.required(field+".match.remoteRef.remoteKey", d.Match.Remote.Key)
		p.pushOptions(field, &d.Conversion, d.Metadata)
	}
	for i := range s.DataTo {
		d, field := &s.DataTo[i], at("spec.dataTo", i)
		if d.Store != nil {
			p.pushStore(field+".storeRef", d.Store)
		}
		if d.Match != nil {
			p.pattern(field+".match.regexp", d.Match.Regexp)
		}
		if slices.ContainsFunc(d.Rewrite, func(r api.Rewrite) bool { return r.Merge != nil }) {
			p.invalid(field+".rewrite", "cannot merge")
		}
		p.rewrites(field+".rewrite", d.Rewrite)
		p.pushOptions(field, &d.Conversion, d.Metadata)
	}
	if s.Template != nil {
		p.template("spec.template", s.Template, false)
	}
	return s, p
}

func (p *Problems) pushStore(field string, s *api.PushStore) {
	p.oneOf(field+".kind", &s.Kind, api.KindStore, api.KindClusterStore)
	p.selector(field+".labelSelector", s.Selector)
	if s.Name == "" && s.Selector == nil {
		p.invalid(field, "needs name or labelSelector")
	}
}

func (p *Problems) pushOptions(field string, conversion *string, metadata json.RawMessage) {
	p.oneOf(field+".conversionStrategy", conversion, api.None, "ReverseUnicode")
	p.add(field+".metadata", provider.Decode(metadata, new(api.PushMetadata)))
}
