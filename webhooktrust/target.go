package webhooktrust

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is a kind of object that has a caBundle.
type Kind string

// The kinds of target.
const (
	Mutating   Kind = "MutatingWebhookConfiguration"
	Validating Kind = "ValidatingWebhookConfiguration"
	Conversion Kind = "CustomResourceDefinition"
	APIService Kind = "APIService"
)

func (k Kind) resource() schema.GroupVersionResource {
	r := schema.GroupVersionResource{Version: "v1", Resource: strings.ToLower(string(k)) + "s"}
	switch k {
	case Mutating, Validating:
		r.Group = "admissionregistration.k8s.io"
	case Conversion:
		r.Group = "apiextensions.k8s.io"
	case APIService:
		r.Group = "apiregistration.k8s.io"
	}
	return r
}

func (k Kind) valid() bool { return k.resource().Group != "" }

// A Target names an object whose caBundle is kept right. In [Options.Targets],
// an empty Name stands for all objects of the kind that carry [Options.Labels].
type Target struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

func (t Target) String() string { return string(t.Kind) + "/" + t.Name }

func compareTargets(a, b Target) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// TargetState says how a target stands.
type TargetState string

// The states of a target.
const (
	// Current: each of our entries holds the bundle.
	Current TargetState = "Current"
	// Stale: an entry lacks the bundle, or the object cannot be read.
	Stale TargetState = "Stale"
	// Absent: the object does not exist, or is being deleted.
	Absent TargetState = "Absent"
	// Unlabelled: the object lacks [Options.Labels], so it is someone else's.
	Unlabelled TargetState = "Unlabelled"
	// NoEntry: nothing in the object calls this server.
	NoEntry TargetState = "NoEntry"
	// Insecure: an APIService sets insecureSkipTLSVerify, which forbids a bundle.
	Insecure TargetState = "Insecure"
)

// An entry is one place in a target that says whom to call and what to trust.
type entry struct {
	pointer            string // of the object that holds caBundle
	namespace, service string
	url                *url.URL // nil for a Service
	path               string
	caBundle           []byte
	bundle             bundle
}

// ownership decides which objects and entries are ours. The zero value owns all.
type ownership struct {
	labels             labels.Set
	namespace, service string
	hosts              []string
}

func (o Options) ownership() ownership {
	return ownership{labels: o.Labels, namespace: o.Namespace, service: o.Service, hosts: append([]string{o.serviceHost()}, o.Hosts...)}
}

func (o ownership) owns(e entry) bool {
	switch {
	case o.service == "":
		return true
	case e.url != nil:
		return slices.Contains(o.hosts, e.url.Hostname())
	default:
		return e.namespace == o.namespace && e.service == o.service
	}
}

// A view is a target as one live read found it.
type view struct {
	target  Target
	object  *unstructured.Unstructured // nil if there is none
	skipped TargetState                // why there are no entries
	entries []entry
}

func (o ownership) view(t Target, object *unstructured.Unstructured) view {
	v := view{target: t, object: object}
	if object == nil || object.GetDeletionTimestamp() != nil {
		v.skipped = Absent
		return v
	}
	if !o.labels.AsSelector().Matches(labels.Set(object.GetLabels())) {
		v.skipped = Unlabelled
		return v
	}
	own := slices.DeleteFunc(entriesOf(t.Kind, object.Object), func(e entry) bool { return !o.owns(e) })
	switch {
	case len(own) == 0:
		v.skipped = NoEntry
	case t.Kind == APIService && field[bool](object.Object, "spec", "insecureSkipTLSVerify"):
		v.skipped = Insecure
	default:
		v.entries = own
	}
	return v
}

// version changes whenever the target may have lost a bundle.
func (v view) version() string {
	if generation := v.object.GetGeneration(); generation > 0 && v.target.Kind != APIService {
		return string(v.object.GetUID()) + "/" + strconv.FormatInt(generation, 10)
	}
	return v.object.GetResourceVersion()
}

func entriesOf(kind Kind, object map[string]any) []entry {
	var entries []entry
	add := func(pointer string, config map[string]any) {
		e := entry{
			pointer:   pointer,
			namespace: field[string](config, "service", "namespace"),
			service:   field[string](config, "service", "name"),
			path:      field[string](config, "service", "path"),
		}
		if e.service == "" {
			u, err := url.Parse(field[string](config, "url"))
			if err != nil || u.Host == "" {
				return
			}
			e.url, e.path = u, u.EscapedPath()
		}
		if data, err := base64.StdEncoding.DecodeString(field[string](config, "caBundle")); err == nil {
			e.caBundle, e.bundle = data, readableCertificates(data)
		}
		entries = append(entries, e)
	}
	switch kind {
	case Mutating, Validating:
		for i, webhook := range field[[]any](object, "webhooks") {
			webhook, _ := webhook.(map[string]any)
			add("/webhooks/"+strconv.Itoa(i)+"/clientConfig", field[map[string]any](webhook, "clientConfig"))
		}
	case Conversion:
		add("/spec/conversion/webhook/clientConfig", field[map[string]any](object, "spec", "conversion", "webhook", "clientConfig"))
	case APIService:
		add("/spec", field[map[string]any](object, "spec"))
	}
	return entries
}

// field returns the zero value for what is absent or of another type.
func field[T any](object map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	typed, _ := value.(T)
	return typed
}
