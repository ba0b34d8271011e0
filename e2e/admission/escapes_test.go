package admission

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

func TestAGeneratedNameDoesNotEscapeARuleOnNamespaces(t *testing.T) {
	l := newLab(t)
	prefix := l.name + "-x"
	pintle.When[corev1.Namespace](l.app.Capability("namespaces")).InNamespaceRegex("^"+prefix).WithNamespaceLabel("team").On(pintle.Create).
		Mutate("mark", func(_ context.Context, r *pintle.Request[corev1.Namespace]) error {
			r.SetLabel("team", "marked")
			return nil
		}).
		Validate("reserved", func(_ context.Context, r *pintle.Request[corev1.Namespace]) error {
			team, _ := r.NamespaceLabel("team")
			return pintle.Deny("%s, in itself: %v", team, r.Namespace == r.Object.Name)
		})
	l.start()
	for _, meta := range []metav1.ObjectMeta{{Name: prefix}, {GenerateName: prefix}} {
		meta.Labels = map[string]string{"team": "a"}
		ns := &corev1.Namespace{ObjectMeta: meta}
		l.denied(errOf(l.client.CoreV1().Namespaces().Create(t.Context(), ns, dryRun)), "marked, in itself: true")
		if got := fmt.Sprint(pintletest.Admit(t, l.app, ns).Violations); !strings.Contains(got, "marked, in itself: true") {
			t.Errorf("in process: %s", got)
		}
	}
}

func TestNamespacePatternsAreTestedByTheAPIServer(t *testing.T) {
	l := newLab(t)
	pintle.When[corev1.ConfigMap](l.app.Capability("everywhere")).InNamespaceRegex("^"+l.ns+"$").WithLabel(l.ns).On(pintle.Create).Validate("no", deny)
	l.start()
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m", Labels: map[string]string{l.ns: ""}}}
	l.must(errOf(l.client.CoreV1().ConfigMaps("default").Create(t.Context(), m, dryRun)))
	if calls, _ := l.calls(); calls > 0 {
		t.Error("the app was called for another namespace")
	}
	l.denied(errOf(l.client.CoreV1().ConfigMaps(l.ns).Create(t.Context(), m, dryRun)), "everywhere/no")
}

// A write that never calls the app is one that an outage cannot block.
func TestVitalWritesNeverCallTheApp(t *testing.T) {
	manyNames := []string{"n"}
	for i := range 3000 {
		manyNames = append(manyNames, fmt.Sprint("node-", i))
	}
	for name, names := range map[string][]string{"a short condition": {"n"}, "one too long to send": manyNames} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			pintle.When[corev1.Node](l.app.Capability("nodes")).WithLabel(l.ns).WithName(names...).On(pintle.Create).
				Validate("closed", deny).Validate("open", deny, pintle.FailOpen())
			pintle.When[discoveryv1.EndpointSlice](l.c).On(pintle.Create).Validate("slices", deny)
			l.start()
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{l.ns: ""}}}
			slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: "s"}, AddressType: discoveryv1.AddressTypeIPv4}
			l.must(errOf(l.as("kubelet", "system:nodes").CoreV1().Nodes().Create(t.Context(), node, dryRun)))
			l.must(errOf(l.as("system:apiserver").DiscoveryV1().EndpointSlices(l.ns).Create(t.Context(), slice, dryRun)))
			if calls, _ := l.calls(); calls > 0 {
				t.Errorf("the app was called %d times", calls)
			}
			l.denied(errOf(l.client.CoreV1().Nodes().Create(t.Context(), node, dryRun)), "nodes/closed", "nodes/open")
			l.denied(errOf(l.client.DiscoveryV1().EndpointSlices(l.ns).Create(t.Context(), slice, dryRun)), "lab/slices")
		})
	}
}

func TestAppliedTextSurvivesTheServersYAMLParser(t *testing.T) {
	const text = "a\u007f\u0085\u009f \u2028 \u2029\ufeff\ufffe\uffff\\\u0085é😀"
	l := newLab(t)
	secrets := pintle.Owns[corev1.Secret](l.c)
	pintle.When[corev1.ConfigMap](l.c).WithName("m").Reconcile("copy", func(ctx context.Context, r *pintle.Run[corev1.ConfigMap]) error {
		return errOf(secrets.Apply(ctx, r, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "copy", Annotations: r.Object.Data}}))
	})
	l.start()
	l.must(l.Apply(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: l.ns, Name: "m"}, Data: map[string]string{"k": text}}))
	if got := pintletest.WaitFor[corev1.Secret](t, l.Cluster, l.ns, "copy", nil).Annotations["k"]; got != text {
		t.Errorf("got %q, want %q", got, text)
	}
}

func TestARejectedSecretsValueIsMasked(t *testing.T) {
	l := newLab(t)
	l.start()
	secret := &unstructured.Unstructured{}
	l.must(secret.UnmarshalJSON([]byte(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"s","namespace":"` + l.ns + `"},"stringData":{"pin":73915428}}`)))
	if got := fmt.Sprint(l.Apply(t, secret)); strings.Contains(got, "73915428") || !strings.Contains(got, "***") {
		t.Errorf("got %s", got)
	}
}
