package pintle_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

func denyPod(context.Context, *pintle.Request[corev1.Pod]) error { return pintle.Deny("no") }

func TestNegatedFiltersDropWhatTheyName(t *testing.T) {
	type match = pintle.Match[corev1.Pod]
	kept, dropped := samplePod(), samplePod()
	kept.Namespace, dropped.Namespace, dropped.Annotations = "shop", "tmp-1", map[string]string{"skip": "yes"}
	for name, filter := range map[string]func(match) match{
		"NotInNamespace":      func(m match) match { return m.NotInNamespace("tmp-1") },
		"NotInNamespaceRegex": func(m match) match { return m.NotInNamespaceRegex(`^tmp-`) },
		"WithoutAnnotation":   func(m match) match { return m.WithoutAnnotation("skip") },
	} {
		app := pintle.New("app")
		filter(pintle.When[corev1.Pod](app.Capability("c"))).On(pintle.Create).Validate("r", denyPod)
		if a, b := pintletest.Admit(t, app, kept).Allowed, pintletest.Admit(t, app, dropped).Allowed; a || !b {
			t.Errorf("%s: the kept Pod is allowed: %v, the dropped one: %v", name, a, b)
		}
	}
}

func TestAValidatorCanSkipEphemeralContainers(t *testing.T) {
	app, debugged := pintle.New("app"), samplePod()
	debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug"}}}
	pintle.When[corev1.Pod](app.Capability("c")).On(pintle.Create).
		Validate("sees", denyPod, pintle.StrictUpdates()).Validate("skips", denyPod, pintle.StrictUpdates(), pintle.SkipEphemeralContainers())
	if r := pintletest.Admit(t, app, debugged, pintletest.Updating(samplePod()), pintletest.Subresource("ephemeralcontainers")); !r.DeniedBy("c/sees") || r.DeniedBy("c/skips") {
		t.Errorf("got %v", r.Violations)
	}
}
