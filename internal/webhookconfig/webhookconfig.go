// Package webhookconfig derives an app's webhook configurations from its rules. What it emits
// always covers every request that a rule matches, and as few others as it can.
package webhookconfig

import (
	"cmp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/kinds"
)

// Endpoint returns how the API server reaches one of the app's paths.
type Endpoint func(path string) admissionv1.WebhookClientConfig

// Configurations are an app's two objects. One with no rules is nil.
type Configurations struct {
	Mutating   *admissionv1.MutatingWebhookConfiguration
	Validating *admissionv1.ValidatingWebhookConfiguration
}

// Derive builds the configurations of a resolved app. Equal input gives equal output.
func Derive(app *decl.App, in decl.Install, endpoint Endpoint) Configurations {
	var mutating []admissionv1.MutatingWebhook
	var validating []admissionv1.ValidatingWebhook
	for _, e := range entries(app, in) {
		for _, w := range e.webhooks(app) {
			w.ClientConfig = endpoint(e.lane.Path())
			if e.lane.Phase == decl.Mutate {
				mutating = append(mutating, asMutating(w))
			} else {
				validating = append(validating, w)
			}
		}
	}
	meta := func(kind string) (metav1.TypeMeta, metav1.ObjectMeta) {
		return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind},
			metav1.ObjectMeta{Name: app.Name, Labels: map[string]string{decl.AppLabel: app.Name}}
	}
	var c Configurations
	if len(mutating) > 0 {
		c.Mutating = &admissionv1.MutatingWebhookConfiguration{Webhooks: mutating}
		c.Mutating.TypeMeta, c.Mutating.ObjectMeta = meta("MutatingWebhookConfiguration")
	}
	if len(validating) > 0 {
		c.Validating = &admissionv1.ValidatingWebhookConfiguration{Webhooks: validating}
		c.Validating.TypeMeta, c.Validating.ObjectMeta = meta("ValidatingWebhookConfiguration")
	}
	return c
}

// entry is the rules that one call must run together: those of one lane on one resource.
type entry struct {
	entryKey
	rules []boundRule
}

type entryKey struct {
	lane        decl.Lane
	resource    kinds.Resource
	subresource string // empty for ephemeral containers too, which share the Pod's entry
}

type boundRule struct {
	*decl.Rule
	filter decl.Filter
}

func entries(app *decl.App, in decl.Install) []*entry {
	var all []*entry
	byKey := map[entryKey]*entry{}
	for _, lane := range decl.Lanes {
		for _, r := range app.Rules {
			if r.Lane() != lane {
				continue
			}
			key := entryKey{lane, r.Resource, r.Subresource}
			if key.subresource == decl.EphemeralContainers {
				key.subresource = ""
			}
			if byKey[key] == nil {
				byKey[key] = &entry{entryKey: key}
				all = append(all, byKey[key])
			}
			byKey[key].rules = append(byKey[key].rules, boundRule{r, r.Effective(in)})
		}
	}
	return all
}

// webhooks returns the entry, and a twin that fails open where the app asks for that.
func (e *entry) webhooks(app *decl.App) []admissionv1.ValidatingWebhook {
	namespaces, objects := e.namespaceSelector(), e.objectSelector()
	w := admissionv1.ValidatingWebhook{
		Name:                    e.name(app),
		Rules:                   e.apiRules(),
		FailurePolicy:           new(admissionv1.Ignore),
		MatchPolicy:             new(admissionv1.Equivalent),
		NamespaceSelector:       namespaces.selector(),
		ObjectSelector:          objects.selector(),
		MatchConditions:         e.matchConditions(namespaces, objects),
		SideEffects:             new(admissionv1.SideEffectClassNoneOnDryRun),
		TimeoutSeconds:          new(int32(app.AdmissionTimeout / time.Second)),
		AdmissionReviewVersions: []string{"v1"},
	}
	if !slices.ContainsFunc(e.rules, boundRule.FailsClosed) {
		return []admissionv1.ValidatingWebhook{w}
	}
	open := w
	w.FailurePolicy = new(admissionv1.Fail)
	if len(app.FailOpenIn) == 0 || !e.rules[0].HasNamespace() {
		return []admissionv1.ValidatingWebhook{w}
	}
	open.Name = "open." + w.Name
	open.NamespaceSelector = namespaces.and(namespaceName(app.FailOpenIn, false)).selector()
	w.NamespaceSelector = namespaces.and(namespaceName(app.FailOpenIn, true)).selector()
	return []admissionv1.ValidatingWebhook{w, open}
}

func (e *entry) name(app *decl.App) string {
	parts := []string{e.subresource, e.resource.Plural, e.resource.Version, cmp.Or(e.resource.Group, "core"), app.Name, "pintle.dev"}
	if e.lane.Advisory {
		parts = slices.Insert(parts, 0, "advisory")
	}
	return strings.Join(slices.DeleteFunc(parts, func(p string) bool { return p == "" }), ".")
}

// routes returns the operations that any rule wants, for each subresource.
func (e *entry) routes() []decl.Route {
	var routes []decl.Route
	for _, r := range e.rules {
		for _, route := range r.Routes() {
			i := slices.IndexFunc(routes, func(have decl.Route) bool { return have.Subresource == route.Subresource })
			if i < 0 {
				i, routes = len(routes), append(routes, decl.Route{Subresource: route.Subresource})
			}
			routes[i].Operations = sortedSet(routes[i].Operations, route.Operations)
		}
	}
	return routes
}

func (e *entry) apiRules() []admissionv1.RuleWithOperations {
	scope := admissionv1.NamespacedScope
	if e.resource.ClusterScoped {
		scope = admissionv1.ClusterScope
	}
	if _, builtin := kinds.ByKind(e.resource.GVK()); !builtin {
		// If the author forgot ClusterScoped, a narrower scope would switch the rule off in silence.
		scope = admissionv1.AllScopes
	}
	var rules []admissionv1.RuleWithOperations
	for _, route := range e.routes() {
		rule := admissionv1.RuleWithOperations{Rule: admissionv1.Rule{
			APIGroups: []string{e.resource.Group}, APIVersions: []string{e.resource.Version},
			Resources: []string{strings.TrimSuffix(e.resource.Plural+"/"+route.Subresource, "/")}, Scope: &scope,
		}}
		for _, op := range route.Operations {
			rule.Operations = append(rule.Operations, admissionv1.OperationType(op))
		}
		rules = append(rules, rule)
	}
	return rules
}

func asMutating(w admissionv1.ValidatingWebhook) admissionv1.MutatingWebhook {
	return admissionv1.MutatingWebhook{
		Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, MatchConditions: w.MatchConditions,
		SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
		// A later webhook may add a container that our mutators have not seen.
		ReinvocationPolicy: new(admissionv1.IfNeededReinvocationPolicy),
	}
}

func sortedSet[T cmp.Ordered](lists ...[]T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
