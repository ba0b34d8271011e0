package operator

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

func TestAdditionsToAtomicValuesAreRepaired(t *testing.T) {
	l := newLab(t)
	policies := pintle.Owns[networkingv1.NetworkPolicy](l.c)
	pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
		defer l.ran("w")
		peer := networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{}}
		_, err := policies.Apply(ctx, r, &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: networkingv1.NetworkPolicySpec{
			PolicyTypes: []networkingv1.PolicyType{"Ingress"}, Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{peer}}},
		}})
		return err
	})
	l.start()
	l.widget("w", "")
	l.await("w", "Ready")
	l.widget("w", "again")
	if l.await("w", "Ready"); l.writes("networkpolicies") != 1 {
		t.Errorf("got %d writes before any drift", l.writes("networkpolicies"))
	}
	opened := `[{"op":"add","path":"/spec/ingress/0/from/0/namespaceSelector","value":{}}]`
	_, err := l.Client.NetworkingV1().NetworkPolicies(l.ns).Patch(t.Context(), "p", types.JSONPatchType, []byte(opened), metav1.PatchOptions{})
	l.must(err)
	pintletest.WaitFor(t, l.Cluster, l.ns, "p", func(p *networkingv1.NetworkPolicy) bool { return p.Spec.Ingress[0].From[0].NamespaceSelector == nil })
}

func TestASecretChildsMetadataSaysNothingOfItsValues(t *testing.T) {
	l := newLab(t)
	secrets := pintle.Owns[corev1.Secret](l.c)
	pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
		_, err := secrets.Apply(ctx, r, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"pin": r.Object.Spec.Text}})
		return err
	})
	l.start()
	annotationFor := func(pin string) string {
		l.widget("w", pin)
		return pintletest.WaitFor(t, l.Cluster, l.ns, "s", func(s *corev1.Secret) bool { return string(s.Data["pin"]) == pin }).Annotations["pintle.dev/applied"]
	}
	if a, b := annotationFor("1234"), annotationFor("5678"); a == "" || a != b {
		t.Errorf("the annotation went from %q to %q", a, b)
	}
}

func TestAStalledOwnerGoesOnOnceTheStrangerIsDeleted(t *testing.T) {
	l := newLab(t)
	l.ownConfigMaps()
	l.start()
	l.put(configMap("a", "theirs"))
	l.widget("w", "ours", "a")
	l.awaitReason("w", "NotOurs")
	l.must(l.configMaps.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	l.awaitValue("a", "ours")
}

func TestAChildThatCannotBeWatchedIsAnErrorAndNoLoop(t *testing.T) {
	l := newLab(t)
	l.ownConfigMaps()
	pintle.When[corev1.ConfigMap](l.c).On(pintle.Create, pintle.Update).Mutate("strip", func(_ context.Context, r *pintle.Request[corev1.ConfigMap]) error {
		r.Object.Labels = nil
		return nil
	})
	l.start()
	l.widget("w", "", "a")
	if c := l.awaitReason("w", "Failed"); !strings.Contains(c.Message, "pintle.dev/managed-by") {
		t.Errorf("the message is %q", c.Message)
	}
}

func TestAGroupThatEmptiedWhileTheAppWasDownIsPruned(t *testing.T) {
	l := newLab(t)
	summaries := pintle.Owns[corev1.ConfigMap](l.c)
	pintle.When[Widget](l.c).ReconcileGroups("summary", func(w *Widget) string { return w.Spec.Text }, func(ctx context.Context, r *pintle.GroupRun[Widget]) error {
		if len(r.Objects) == 0 {
			r.PruneAll()
			return nil
		}
		summary := configMap(r.Key, "in use")
		summary.Namespace = l.ns
		_, err := summaries.Apply(ctx, r, summary)
		return err
	})
	l.start()
	l.widget("a", "red")
	l.widget("b", "blue")
	l.awaitValue("red", "in use")
	blue := l.awaitValue("blue", "in use")
	l.Stop()
	l.deleteWidget("a")
	l.start()
	pintletest.WaitUntilGone[corev1.ConfigMap](t, l.Cluster, l.ns, "red")
	if l.awaitIdle(); l.awaitValue("blue", "in use").UID != blue.UID {
		t.Error("the child of a group with members was pruned")
	}
}
