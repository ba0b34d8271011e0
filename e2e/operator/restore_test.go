package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

var deploymentResource = pintle.Resource{Group: "apps", Version: "v1", Kind: "Deployment", Plural: "deployments"}

// What a backup tool leaves in managedFields.
const (
	restorersFields = "the restorer's fields"
	noFields        = "no fields"
	oldFields       = "the old fields"
)

// loseAndRestore deletes the widget "w" and some children, and makes them again with new UIDs and no owner references.
func (l *lab) loseAndRestore(fields string, kind pintle.Resource, names ...string) {
	l.Helper()
	type saved struct {
		kind   pintle.Resource
		object *unstructured.Unstructured
	}
	var backup []saved
	for _, name := range names {
		backup = append(backup, saved{kind, l.get(kind, name)})
	}
	backup = append(backup, saved{widgetResource, l.get(widgetResource, "w")})
	l.patchWidget("w", `{"metadata":{"finalizers":null}}`)
	for _, s := range backup {
		l.must(l.resource(s.kind).Delete(l.Context(), s.object.GetName(), metav1.DeleteOptions{}))
		l.awaitGone(s.kind, s.object.GetName())
	}
	for _, s := range backup {
		old, err := json.Marshal(s.object.GetManagedFields())
		l.must(err)
		for _, field := range []string{"uid", "resourceVersion", "ownerReferences", "managedFields"} {
			unstructured.RemoveNestedField(s.object.Object, "metadata", field)
		}
		_, err = l.resource(s.kind).Create(l.Context(), s.object, metav1.CreateOptions{FieldManager: "restorer"})
		l.must(err)
		if entries, has := map[string]string{noFields: "[{}]", oldFields: string(old)}[fields]; has && s.kind == kind {
			patch := fmt.Appendf(nil, `{"metadata":{"managedFields":%s}}`, entries)
			_, err = l.resource(kind).Patch(l.Context(), s.object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
			l.must(err)
		}
	}
}

func (l *lab) expectOwner(name string, owner *Widget) {
	l.Helper()
	if ref := metav1.GetControllerOf(l.get(configMapResource, name)); ref == nil || ref.UID != owner.UID {
		l.Errorf("the owner of %s is %+v", name, ref)
	}
}

func TestRestoredChildrenConvergeAndArePruned(t *testing.T) {
	for _, fields := range []string{restorersFields, noFields, oldFields} {
		t.Run(fields, func(t *testing.T) {
			l := newLab(t)
			pintle.When[Widget](l.c).Reconcile("r", l.family(l.c).reconcile)
			l.start()
			l.widget("w", "x y z", "a", "kept", "unwanted")
			l.await("w", "Ready")
			l.patchConfigMap("a", `{"data":{"theirs":"stays"}}`)
			l.Stop()
			l.loseAndRestore(fields, configMapResource, "a", "kept", "unwanted")
			l.patchWidget("w", `{"spec":{"text":"x y","children":["a","keep:kept"]}}`)
			l.start()
			owner := l.await("w", "Ready")
			l.expectChildren("a kept")
			l.awaitKeys("a", "x", "y", "theirs")
			l.expectOwner("a", owner)
			l.expectOwner("kept", owner)

			l.patchWidget("w", `{"spec":{"text":"x","children":["a","kept"]}}`)
			l.awaitKeys("a", "x", "theirs")
			l.awaitKeys("kept", "x")
		})
	}
}

func TestARestoredChildIsReattachedByARunThatPrunesNothingAndCanThenBeOrphaned(t *testing.T) {
	for _, fields := range []string{restorersFields, oldFields} {
		t.Run(fields, func(t *testing.T) {
			l := newLab(t)
			pintle.When[Widget](l.c).Reconcile("r", l.family(l.c).reconcile)
			l.start()
			l.widget("w", "1", "a")
			l.await("w", "Ready")
			l.Stop()
			l.loseAndRestore(fields, configMapResource, "a")
			l.patchWidget("w", `{"spec":{"text":"wait"}}`)
			l.start()
			l.expectOwner("a", l.await("w", "Reconciling"))

			l.Stop()
			l.deleteWidgetWith("w", metav1.DeletePropagationOrphan)
			l.awaitGone(widgetResource, "w")
			l.start()
			l.succeed("w")
			l.expectChildren("a z")
		})
	}
}

func TestARestoredChildWithAShortMarkConverges(t *testing.T) {
	l := newLab(t)
	pintle.When[Widget](l.c).Reconcile("r", l.family(l.c).reconcile)
	l.start()
	l.widget("w", "x y z", "a", "unwanted")
	l.await("w", "Ready")
	l.Stop()
	for _, name := range []string{"a", "unwanted"} {
		short, _, _ := strings.Cut(l.get(configMapResource, name).GetAnnotations()["pintle.dev/applied"], ";")
		l.patchConfigMap(name, `{"metadata":{"annotations":{"pintle.dev/applied":"`+short+`"}}}`)
	}
	l.loseAndRestore(restorersFields, configMapResource, "a", "unwanted")
	l.patchWidget("w", `{"spec":{"text":"x y","children":["a"]}}`)
	l.start()
	l.await("w", "Ready")
	l.expectChildren("a")
	l.awaitKeys("a", "x", "y")
	l.patchWidget("w", `{"spec":{"text":"x"}}`)
	l.awaitKeys("a", "x")
}

func TestARestoredDeploymentLosesOurOldPartsAndKeepsOthers(t *testing.T) {
	l := newLab(t)
	deployments := pintle.Owns[appsv1.Deployment](l.c)
	pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
		labels := map[string]string{"app": "child"}
		containers := []corev1.Container{{Name: "app", Image: "app:1", Ports: []corev1.ContainerPort{{ContainerPort: 80}}}}
		if r.Object.Spec.Text == "more" {
			containers[0].Env = []corev1.EnvVar{{Name: "DEBUG", Value: "1"}}
			containers[0].Ports = append(containers[0].Ports, corev1.ContainerPort{ContainerPort: 81})
			get := &corev1.HTTPGetAction{Port: intstr.FromInt(80)}
			containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get}}
			containers = append(containers, corev1.Container{Name: "helper", Image: "helper:1"})
		}
		_, err := deployments.Apply(ctx, r, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: appsv1.DeploymentSpec{
			Paused: true, Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: containers}},
		}})
		return err
	})
	l.start()
	l.widget("w", "more")
	l.await("w", "Ready")
	theirs := `{"spec":{"replicas":7,"template":{"spec":{"containers":[{"name":"injected","image":"proxy:1"}]}}}}`
	_, err := l.resource(deploymentResource).Patch(t.Context(), "d", types.StrategicMergePatchType, []byte(theirs), metav1.PatchOptions{})
	l.must(err)
	l.Stop()
	l.loseAndRestore(restorersFields, deploymentResource, "d")
	l.patchWidget("w", `{"spec":{"text":"less"}}`)
	l.start()
	l.await("w", "Ready")

	spec := pintletest.WaitFor[appsv1.Deployment](t, l.Cluster, l.ns, "d", nil).Spec
	var got []string
	for _, c := range spec.Template.Spec.Containers {
		got = append(got, fmt.Sprintf("%s ports=%d env=%d probe=%t", c.Name, len(c.Ports), len(c.Env), c.LivenessProbe != nil))
	}
	want := "[injected ports=0 env=0 probe=false app ports=1 env=0 probe=false]"
	if fmt.Sprint(got) != want || *spec.Replicas != 7 {
		t.Errorf("got %v and %d replicas, want %s and 7", got, *spec.Replicas, want)
	}
}

func TestARestoredGroupsChildrenConvergeAndArePruned(t *testing.T) {
	l := newLab(t)
	f := l.family(l.c)
	nameOf := func(w *Widget) string { return w.Name }
	pintle.When[Widget](l.c).ReconcileGroups("g", nameOf, func(ctx context.Context, r *pintle.GroupRun[Widget]) error {
		r.PruneAll()
		if len(r.Objects) == 0 {
			return nil
		}
		return f.apply(ctx, r, r.Objects[0].Spec.Text, r.Objects[0].Spec.Children...)
	})
	l.start()
	l.widget("w", "x y", "a", "b")
	l.awaitChildren("a b")
	l.Stop()
	l.loseAndRestore(restorersFields, configMapResource, "a", "b")
	l.patchWidget("w", `{"spec":{"text":"x","children":["a"]}}`)
	l.start()
	l.awaitChildren("a")
	late := l.awaitKeys("a", "x")

	// A restore can also bring a child back while the app runs, long after its group has gone.
	l.deleteWidget("w")
	l.awaitChildren("")
	l.awaitIdle()
	late.UID, late.ResourceVersion, late.ManagedFields = "", "", nil
	_, err := l.configMaps.Create(t.Context(), late, metav1.CreateOptions{})
	l.must(err)
	l.awaitChildren("")
}

func TestAnOwnerThatIsRestoredLateAndOutsideTheFilterLosesItsChildren(t *testing.T) {
	l := newLab(t)
	pintle.When[Widget](l.c).WithoutLabel("out").Reconcile("r", l.family(l.c).reconcile)
	l.start()
	l.widget("w", "1", "a")
	l.await("w", "Ready")
	l.Stop()
	l.loseAndRestore(restorersFields, configMapResource, "a")
	late := l.get(widgetResource, "w")
	l.must(l.resource(widgetResource).Delete(t.Context(), "w", metav1.DeleteOptions{}))
	l.awaitGone(widgetResource, "w")
	l.start()
	// By the time that another owner is Ready, the app has looked for the one that is missing.
	l.widget("other", "1")
	l.await("other", "Ready")

	late.SetResourceVersion("")
	late.SetLabels(map[string]string{"out": "yes"})
	_, err := l.resource(widgetResource).Create(t.Context(), late, metav1.CreateOptions{})
	l.must(err)
	l.awaitGone(configMapResource, "a")
}
