package operator

import (
	"context"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
)

func TestARenamedReconcilerTakesOverItsChildrenAndItsFinalizer(t *testing.T) {
	for name, c := range map[string]struct {
		appSuffix, capability, former string
		options                       []pintle.HandleOption
	}{
		"reconciler":    {"", "lab", "old", nil},
		"capability":    {"", "moved", "lab/old", nil},
		"app":           {"-next", "lab", "APP/lab/old", nil},
		"no references": {"", "lab", "old", []pintle.HandleOption{pintle.NoOwnerReference()}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			pintle.When[Widget](l.c).Reconcile("old", l.family(l.c, c.options...).reconcile).Finalize(pruneAll)
			l.start()
			l.widget("w", "x y", "a", "kept", "grant")
			l.widget("deleted", "1", "b")
			l.await("w", "Ready")
			l.await("deleted", "Ready")
			app, uid := l.appName(), l.get(configMapResource, "a").GetUID()
			release := func(options ...pintle.ControllerOption) {
				l.nextRelease(app+c.appSuffix, c.capability)
				f := l.family(l.c, c.options...)
				pintle.When[Widget](l.c).Reconcile("new", f.reconcile, append(options, pintle.ManageStatus())...).Finalize(pruneAll)
			}

			release(pintle.Formerly(strings.Replace(c.former, "APP", app, 1)))
			l.deleteWidget("deleted")
			l.widget("w", "x", "a", "keep:kept")
			l.startDeployed()
			l.awaitGone(widgetResource, "deleted")
			finalizers := l.await("w", "Ready").Finalizers
			l.expectChildren("a kept")
			want := []string{c.capability + "." + app + c.appSuffix + ".pintle.dev/new"}
			if l.awaitKeys("a", "x").UID != uid || !slices.Equal(finalizers, want) {
				t.Errorf("the child was made again, or the finalizers are %v", finalizers)
			}

			// Nothing carries the old name now, so the option can go.
			release()
			l.widget("w", "z", "kept")
			l.startDeployed()
			l.await("w", "Ready")
			l.awaitKeys("kept", "z")
			l.expectChildren("kept")
		})
	}
}

func TestARenamedReconcilerFindsItsRunTimeKindsAndItsEmptiedGroups(t *testing.T) {
	l := newLab(t)
	declare := func(suffix string, single, group []pintle.ControllerOption) {
		anyKind, f := pintle.Owns[unstructured.Unstructured](l.c, pintle.AnyKind()), l.family(l.c)
		pintle.When[Widget](l.c).Reconcile("single"+suffix, func(ctx context.Context, r *run) error {
			child := &unstructured.Unstructured{}
			child.SetAPIVersion("v1")
			child.SetKind(r.Object.Spec.Text)
			child.SetName("child")
			_, err := anyKind.Apply(ctx, r, child)
			return err
		}, append(single, pintle.ManageStatus())...)
		textOf := func(w *Widget) string { return strings.ToLower(w.Spec.Text) }
		pintle.When[Widget](l.c).ReconcileGroups("group"+suffix, textOf, func(ctx context.Context, r *pintle.GroupRun[Widget]) error {
			r.PruneAll()
			if len(r.Objects) == 0 {
				return nil
			}
			return f.apply(ctx, r, "1", r.Key)
		}, group...)
	}
	declare("", nil, nil)
	l.start()
	l.widget("w", "Secret")
	l.await("w", "Ready")
	l.awaitChildren("secret")
	l.nextRelease(l.appName(), "lab")
	declare("2", []pintle.ControllerOption{pintle.Formerly("single")}, []pintle.ControllerOption{pintle.Formerly("group")})
	l.widget("w", "ServiceAccount")
	l.start()
	annotations := l.await("w", "Ready").Annotations
	l.awaitGone(pintle.Resource{Version: "v1", Kind: "Secret", Plural: "secrets"}, "child")
	l.awaitChildren("serviceaccount")
	if len(annotations) != 1 || annotations["lab."+l.appName()+".pintle.dev/single2"] != "v1 ServiceAccount.v1." {
		t.Errorf("the annotations are %v", annotations)
	}
}
