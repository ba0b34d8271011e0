package admission

import (
	"context"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

func TestAMutatorsEditsDoNotFreezeAnObjectWithAnOldViolation(t *testing.T) {
	l := newLab(t)
	updates := map[string]string{
		"labelled":  `{"metadata":{"labels":{"a":"b"}}}`,
		"scaled":    `{"spec":{"replicas":2}}`,
		"finalized": `{"metadata":{"finalizers":null}}`,
	}
	for _, name := range []string{"labelled", "scaled", "finalized", "worse"} {
		d := deployment(name, 1, nil)
		d.Finalizers = []string{"example.com/a"}
		d.Spec.Template.Spec.Containers[0].Image = "evil/a:1"
		l.must(l.createDeployment(d))
	}
	pintle.When[appsv1.Deployment](l.c).On(pintle.Create, pintle.Update).
		Mutate("inject", inject).
		Validate("image", func(_ context.Context, r *deploymentRequest) error {
			if r.PodSpec().Containers[0].Image != "corp/a:1" {
				return pintle.Deny("refused")
			}
			return nil
		})
	l.start()
	for name, update := range updates {
		if err := l.patchDeployment(name, update); err != nil {
			t.Errorf("%s: %v: %s", update, err, l.lastWarning())
		}
	}
	l.denied(l.patchDeployment("worse", `{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"evil/b:1"}]}}}}`), "refused")
}

func TestARuleAgainstChoosingANodeLetsAScheduledPodBeResized(t *testing.T) {
	l := newLab(t)
	pintle.When[corev1.Pod](l.c).On(pintle.Create).Validate("pods", func(_ context.Context, r *podRequest) error {
		if r.Object.Spec.NodeName != "" {
			return pintle.Deny("leave the node to the scheduler")
		}
		if r.Object.Spec.Containers[0].Resources.Limits.Cpu().Value() > 2 {
			return pintle.Deny("too big")
		}
		return nil
	})
	l.start()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: l.ns}}
	node.Status.Allocatable = limited("", "64").Spec.Containers[0].Resources.Limits
	l.must(errOf(l.client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})))
	t.Cleanup(func() {
		l.must(l.client.CoreV1().Nodes().Delete(context.Background(), node.Name, metav1.DeleteOptions{}))
	})
	l.must(errOf(l.createPod(limited("web", "1"))))
	l.must(l.bind(l.client, false, "web", node.Name, nil))
	l.must(errOf(l.resize("web", "2")))
	l.denied(errOf(l.resize("web", "3")))
}
