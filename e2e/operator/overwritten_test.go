package operator

import (
	"context"
	"encoding/json"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
)

var (
	quotaResource   = pintle.Resource{Version: "v1", Kind: "ResourceQuota", Plural: "resourcequotas"}
	serviceResource = pintle.Resource{Version: "v1", Kind: "Service", Plural: "services"}
)

const (
	denyAll  = `{"spec":{"podSelector":{},"policyTypes":["Ingress","Egress"]}}`
	allowAll = `{"spec":{"podSelector":{},"ingress":[{}]}}`
)

// unmarked returns the object "child" as a person would write it in a file.
func (l *lab) unmarked(kind pintle.Resource, members string) *unstructured.Unstructured {
	l.Helper()
	object := &unstructured.Unstructured{}
	l.must(json.Unmarshal([]byte(members), &object.Object))
	object.SetAPIVersion(path.Join(kind.Group, kind.Version))
	object.SetKind(kind.Kind)
	object.SetName("child")
	return object
}

// overwrite does what "kubectl replace" does.
func (l *lab) overwrite(kind pintle.Resource, members string) {
	l.Helper()
	_, err := l.resource(kind).Update(l.Context(), l.unmarked(kind, members), metav1.UpdateOptions{FieldManager: "kubectl-replace"})
	l.must(err)
}

func TestAGuardThatIsOverwrittenWithoutItsMarksIsPutBack(t *testing.T) {
	const view = `"roleRef":{"kind":"ClusterRole","name":"view"}`
	for _, c := range []struct {
		kind            pintle.Resource
		written, theirs string
	}{
		{policyResource, denyAll, allowAll},
		{quotaResource, `{"spec":{"hard":{"cpu":"1"}}}`, `{"spec":{"hard":{"cpu":"99"}}}`},
		{bindingResource, `{` + view + `}`, `{` + view + `,"subjects":[{"kind":"User","name":"bob"}]}`},
	} {
		t.Run(c.kind.Kind, func(t *testing.T) {
			l := newLab(t)
			l.ownJSON(c.kind)
			l.start()
			l.widget("w", c.written)
			l.await("w", "Ready")
			written := specOf(l.get(c.kind, "child"))
			l.overwrite(c.kind, c.theirs)
			l.awaitSpec(c.kind, written)
			l.eventually("it refers to its owner alone", func() bool {
				references := l.get(c.kind, "child").GetOwnerReferences()
				return len(references) == 1 && references[0].Name == "w"
			})
		})
	}
}

func TestAGuardThatIsOverwrittenWhileTheAppIsDownIsPutBack(t *testing.T) {
	l := newLab(t)
	l.ownJSON(policyResource)
	l.start()
	l.widget("w", denyAll)
	l.await("w", "Ready")
	written := specOf(l.get(policyResource, "child"))
	l.Stop()
	l.overwrite(policyResource, allowAll)
	l.start()
	l.awaitSpec(policyResource, written)
}

func TestTheNameOfAPrunedGuardIsFreeForOthers(t *testing.T) {
	l := newLab(t)
	pintle.When[Widget](l.c).Reconcile("r", l.family(l.c).reconcile)
	l.start()
	l.widget("w", "", "grant")
	l.await("w", "Ready")
	l.widget("w", "none")
	l.await("w", "Ready")
	theirs := binding("grant", "edit")
	theirs.Namespace = l.ns
	l.must(l.Apply(t, theirs))
	l.widget("w", "", "grant")
	if message := l.awaitReason("w", "Failed").Message; !strings.Contains(message, "not ours") {
		t.Errorf("the owner says %q", message)
	}
	l.expectChildren("")
}

func TestAnOwnerIsNotReadyWhileAChildThatItWantsIsBeingDeleted(t *testing.T) {
	l := newLab(t)
	pintle.When[Widget](l.c).Reconcile("r", l.family(l.c).reconcile)
	l.start()
	l.widget("w", "", "held")
	l.await("w", "Ready")
	l.patchConfigMap("held", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	l.must(l.configMaps.Delete(l.Context(), "held", metav1.DeleteOptions{}))
	if message := l.awaitReason("w", "ChildTerminating").Message; !strings.Contains(message, "held") {
		t.Errorf("the owner says %q", message)
	}
	l.patchConfigMap("held", `{"metadata":{"finalizers":null}}`)
	l.await("w", "Ready")
	l.expectChildren("held")
}

func TestAnOwnerWithNoChildrenIsNotReadyOnceItLeavesTheFilter(t *testing.T) {
	for name, finalized := range map[string]bool{"out of the cache": false, "in the cache": true} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			reconciler := pintle.When[Widget](l.c).WithoutLabel("off").Reconcile("r", l.family(l.c).reconcile)
			if finalized {
				reconciler.Finalize(pruneAll)
			}
			l.start()
			never := metav1.ObjectMeta{Namespace: l.ns, Name: "never", Labels: map[string]string{"off": "yes"}}
			l.must(l.Apply(t, &Widget{ObjectMeta: never}))
			l.widget("w", "")
			l.await("w", "Ready")
			l.patchWidget("w", `{"metadata":{"labels":{"off":"yes"}}}`)
			l.awaitReason("w", "NotSelected")
			l.patchWidget("w", `{"metadata":{"labels":{"off":null}}}`)
			l.await("w", "Ready")
			conditions, _, _ := unstructured.NestedSlice(l.get(widgetResource, "never").Object, "status", "conditions")
			if len(conditions) > 0 {
				t.Errorf("an object that never passed the filter has the conditions %v", conditions)
			}
		})
	}
}

func TestAHeadlessServiceDoesNotStaySoInSilence(t *testing.T) {
	const headless, ordinary = `{"spec":{"clusterIP":"None","ports":[{"port":80}]}}`, `{"spec":{"ports":[{"port":80}]}}`
	change := func(t *testing.T, options ...pintle.HandleOption) *lab {
		l := newLab(t)
		l.ownJSON(serviceResource, options...)
		l.start()
		l.widget("w", headless)
		l.await("w", "Ready")
		l.widget("w", ordinary)
		return l
	}
	t.Run("it stalls", func(t *testing.T) {
		if message := change(t).awaitReason("w", "FixedField").Message; !strings.Contains(message, "spec.clusterIP") {
			t.Errorf("the owner says %q", message)
		}
	})
	t.Run("it is replaced", func(t *testing.T) {
		l := change(t, pintle.Replaceable())
		l.await("w", "Ready")
		address, _, _ := unstructured.NestedString(l.get(serviceResource, "child").Object, "spec", "clusterIP")
		if address == corev1.ClusterIPNone {
			t.Error("it is still headless")
		}
	})
}

func TestTheChildOfANamespaceGoesIntoIt(t *testing.T) {
	l := newLab(t)
	configMaps := pintle.Owns[corev1.ConfigMap](l.c)
	pintle.When[corev1.Namespace](l.c).WithName(l.ns).Reconcile("r", func(ctx context.Context, r *pintle.Run[corev1.Namespace]) error {
		_, err := configMaps.Apply(ctx, r, configMap("child", "made"))
		return err
	})
	l.start()
	l.awaitValue("child", "made")
}
