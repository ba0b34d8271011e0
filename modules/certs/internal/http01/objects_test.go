package http01

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

func TestASolverPodsResourcesAreCompletedWithoutContradiction(t *testing.T) {
	for given, want := range map[string]string{
		"{}":                          "10m 100m 64Mi 64Mi",
		"{requests: {cpu: 20m}}":      "20m 100m 64Mi 64Mi",
		"{requests: {memory: 128Mi}}": "10m 100m 128Mi 128Mi",
		"{limits: {memory: 48Mi}}":    "10m 100m 48Mi 48Mi",
	} {
		var user corev1.ResourceRequirements
		if err := yaml.Unmarshal([]byte(given), &user); err != nil {
			t.Fatal(err)
		}
		r := resources(&user)
		if got := fmt.Sprint(r.Requests.Cpu(), r.Limits.Cpu(), r.Requests.Memory(), r.Limits.Memory()); got != want {
			t.Errorf("%s gives %s, want %s", given, got, want)
		}
	}
}

func challengeFor(token string, solver api.IngressSolver) Objects {
	spec := api.ChallengeSpec{DNSName: "a.test", Token: token, Solver: api.Solver{HTTP01: &api.HTTP01{Ingress: &solver}}}
	return Objects{&api.Challenge{Spec: spec}}
}

func TestAnIngressThatIsEditedInPlaceEndsAsItBegan(t *testing.T) {
	const backend = "{service: {name: app, port: {number: 80}}}"
	const withPath = "{host: a.test, http: {paths: [{path: /, backend: " + backend + "}]}}"
	for _, spec := range []string{
		"defaultBackend: " + backend + ", rules: [{host: a.test}]", "defaultBackend: " + backend, "rules: [{host: b.test}, {host: a.test}]",
		"rules: [" + withPath + "]", "rules: [{host: a.test}, " + withPath + "]",
	} {
		var before networkingv1.Ingress
		if err := yaml.Unmarshal([]byte("spec: {"+spec+"}"), &before); err != nil {
			t.Fatal(err)
		}
		ingress, one, two := before.DeepCopy(), challengeFor("one", api.IngressSolver{}), challengeFor("two", api.IngressSolver{})
		for _, o := range []Objects{one, two, one} {
			o.AddPath(ingress, networkingv1.PathTypeExact)
		}
		one.RemovePath(ingress)
		if text := ingress.String(); strings.Contains(text, Prefix+"one") || strings.Count(text, Prefix+"two") != 1 {
			t.Errorf("%s: with one challenge left, it is %s", spec, text)
		}
		two.RemovePath(ingress)
		if !equality.Semantic.DeepEqual(before.Spec, ingress.Spec) {
			t.Errorf("%s ends as %v", spec, ingress.Spec)
		}
	}
}

func TestTheUsersOwnSourceRangeReplacesTheOpenOne(t *testing.T) {
	limit := map[string]string{"ingress.kubernetes.io/whitelist-source-range": "10.0.0.0/8"}
	template := &api.IngressTemplate{Metadata: api.Metadata{Annotations: limit}}
	if got := challengeFor("a", api.IngressSolver{IngressTemplate: template}).Ingress("").Annotations; len(got) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestCertManagerDoesNotTakeTheSharedRespondersServiceForItsOwn(t *testing.T) {
	o := challengeFor("a", api.IngressSolver{})
	if o.Service(false).Labels[tokenLabel] != "" || o.Service(true).Labels[tokenLabel] == "" || o.Ingress("").Labels[tokenLabel] == "" {
		t.Error("it must find the Ingress and a Service that selects a Pod, and no other Service")
	}
}
