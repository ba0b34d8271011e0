package http01

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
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
