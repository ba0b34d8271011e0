package main

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/pintletest"
)

func pod(image string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}},
	}
}

func TestEscalationIsOffByDefault(t *testing.T) {
	r := pintletest.Admit(t, newApp(), pod("web:1"))
	if c := r.Object.Spec.Containers[0].SecurityContext; !r.Allowed || c == nil || *c.AllowPrivilegeEscalation {
		t.Errorf("got %+v", r)
	}
}

func TestImagesMustBePinned(t *testing.T) {
	for image, allowed := range map[string]bool{
		"web:1.2": true, "web@sha256:0123": true, "registry.example.com:5000/web:1": true,
		"web": false, "web:latest": false, "registry.example.com:5000/web": false,
	} {
		if r := pintletest.Admit(t, newApp(), pod(image)); r.DeniedBy("hardening/pinned-images") == allowed {
			t.Errorf("%s: violations %v, want allowed: %v", image, r.Violations, allowed)
		}
	}
}

func TestProtectedConfigMapsStay(t *testing.T) {
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings", Labels: map[string]string{"example.com/protected": "true"}}}
	if r := pintletest.Admit(t, newApp(), settings, pintletest.Deleting()); r.Allowed {
		t.Error("a protected ConfigMap could be deleted")
	}
}

func TestAHostBelongsToOneNamespace(t *testing.T) {
	ingress := func(namespace, name string) *networkingv1.Ingress {
		return &networkingv1.Ingress{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
			Spec:       networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{{Host: "shop.example.com"}}},
		}
	}
	existing := pintletest.With(ingress("shop", "web"))
	if r := pintletest.Admit(t, newApp(), ingress("shop", "api"), existing); !r.Allowed {
		t.Errorf("the same namespace was denied: %v", r.Violations)
	}
	if r := pintletest.Admit(t, newApp(), ingress("blog", "api"), existing); r.Allowed {
		t.Error("another namespace was allowed")
	}
}

func TestSamples(t *testing.T) {
	allowed := map[string]bool{"tidy": true, "plain": true, "risky": false, "web": true, "copycat": false}
	results := pintletest.AdmitFiles(t, newApp(), "samples")
	for _, r := range results {
		if r.Allowed != allowed[r.Object.GetName()] {
			t.Errorf("%s:%d: allowed is %v, with violations %v", r.File, r.Line, r.Allowed, r.Violations)
		}
	}
	if len(results) != len(allowed) {
		t.Errorf("got %d samples, want %d", len(results), len(allowed))
	}
}

func TestOnARealControlPlane(t *testing.T) {
	cluster := pintletest.Start(t, newApp())
	if err := cluster.Apply(t, pod("web:latest")); err == nil || !strings.Contains(err.Error(), "hardening/pinned-images") {
		t.Errorf("got %v, want a denial by hardening/pinned-images", err)
	}
	if err := cluster.Apply(t, pod("web:1")); err != nil {
		t.Fatal(err)
	}
	pintletest.WaitFor(t, cluster, "default", "web", func(p *corev1.Pod) bool { return p.Spec.Containers[0].SecurityContext != nil })
}
