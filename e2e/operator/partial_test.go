package operator

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

// flagged is a ConfigMap that fits only while it has no value under "v".
type flagged struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Data              struct {
		V bool `json:"v"`
	} `json:"data"`
}

var configMapResource = pintle.Resource{Version: "v1", Kind: "ConfigMap", Plural: "configmaps"}

func (l *lab) putSource(name string) {
	l.Helper()
	l.put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"source": "yes"}}})
}

func TestAPartialListReturnsTheRestAndPrunesNothing(t *testing.T) {
	t.Parallel()
	for how, option := range map[string]pintle.HandleOption{"cached": pintle.Lazy(), "live": pintle.Live()} {
		t.Run(how, func(t *testing.T) {
			l := newLab(t)
			sources, copies := pintle.Reads[flagged](l.c, configMapResource, pintle.LabelSelector("source"), option), pintle.Owns[corev1.ConfigMap](l.c)
			pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
				list, err := sources.List(ctx)
				if err != nil && !errors.Is(err, pintle.ErrPartial) {
					return err
				}
				for _, source := range list {
					if _, err := copies.Apply(ctx, r, configMap("of-"+source.Name, r.Object.Spec.Text)); err != nil {
						return err
					}
				}
				return nil
			})
			l.start()
			l.putSource("a")
			l.putSource("b")
			l.widget("w", "1")
			l.await("w", "Ready")
			l.awaitValue("of-b", "1")

			l.patchConfigMap("b", `{"data":{"v":"text"}}`)
			l.widget("w", "2")
			l.awaitValue("of-a", "2")
			if c := l.awaitReason("w", "ListIncomplete"); !strings.Contains(c.Message, l.ns+"/b") || !l.exists("of-b") {
				t.Errorf("the child is gone, or the message does not name the object: %s", c.Message)
			}
			l.must(l.configMaps.Delete(t.Context(), "b", metav1.DeleteOptions{}))
			if how == "live" { // nothing is watched
				l.widget("w", "3")
			}
			pintletest.WaitUntilGone[corev1.ConfigMap](t, l.Cluster, l.ns, "of-b")
			l.await("w", "Ready")
		})
	}
}

func TestAGroupWithASkippedObjectGoesOnAndPrunesNothing(t *testing.T) {
	l := newLab(t)
	copies := pintle.Owns[corev1.ConfigMap](l.c)
	var skipped atomic.Pointer[error]
	pintle.When[flagged](l.c, configMapResource).WithLabel("source").ReconcileGroups("r", func(*flagged) string { return "all" },
		func(ctx context.Context, r *pintle.GroupRun[flagged]) error {
			if len(r.Objects) == 0 {
				l.ran("empty")
			}
			skipped.Store(new(r.Skipped()))
			for _, source := range r.Objects {
				child := configMap("of-"+source.Name, "1")
				child.Namespace = l.ns
				if _, err := copies.Apply(ctx, r, child); err != nil {
					return err
				}
			}
			r.PruneAll()
			return nil
		})
	l.start()
	l.putSource("a")
	l.awaitValue("of-a", "1")
	l.patchConfigMap("a", `{"data":{"v":"text"}}`)
	l.eventually("the group waits", func() bool { return l.metric("pintle_reconcile_runs_total", "outcome=wait") > 0 })
	l.putSource("b")
	l.awaitValue("of-b", "1")
	l.awaitIdle()
	if err := *skipped.Load(); !errors.Is(err, pintle.ErrPartial) || !strings.Contains(err.Error(), l.ns+"/a") || !l.exists("of-a") || l.count("empty") > 0 {
		t.Errorf("Skipped = %v, the child exists: %v, after %d runs with no objects", err, l.exists("of-a"), l.count("empty"))
	}
	l.must(l.configMaps.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	pintletest.WaitUntilGone[corev1.ConfigMap](t, l.Cluster, l.ns, "of-a")
	if err := *skipped.Load(); err != nil {
		t.Errorf("after the deletion, Skipped = %v", err)
	}
}

func TestAPartialListOfAStorePrunesNothing(t *testing.T) {
	l := newLab(t)
	type picky struct{ V *fussyText }
	values, copies, ctxOf := pintle.NewStore[picky](l.c, "values"), pintle.Owns[corev1.ConfigMap](l.c), l.handlerContext()
	pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
		entries, err := values.List(ctx, "")
		if err != nil && !errors.Is(err, pintle.ErrPartial) {
			return err
		}
		for _, e := range entries {
			if _, err := copies.Apply(ctx, r, configMap(e.Key, "1")); err != nil {
				return err
			}
		}
		return nil
	})
	l.start()
	l.must(errors.Join(values.Set(ctxOf(), "a", picky{}), values.Set(ctxOf(), "b", picky{})))
	l.widget("w", "")
	l.awaitValue("b", "1")
	l.must(values.Set(ctxOf(), "b", picky{new(fussyText)}))
	if c := l.awaitReason("w", "ListIncomplete"); !strings.Contains(c.Message, `key "b"`) || !l.exists("b") {
		t.Errorf("the child is gone, or the message does not name the key: %s", c.Message)
	}
}

// fussyText can be stored and not read, like a value of another release's type.
type fussyText string

func (*fussyText) UnmarshalText([]byte) error { return errors.New("it does not fit") }

func TestAnObjectThatAListLackedCountsThoughTheRunReadItLater(t *testing.T) {
	l := newLab(t)
	reader := pintle.Reads[corev1.ConfigMap](l.c)
	pintle.When[Widget](l.c).Reconcile("r", func(ctx context.Context, r *run) error {
		listed, err := reader.List(ctx, pintle.Matching(labels.Set{"listed": "yes"}.AsSelector()))
		if r.Object.Status.Note = names(listed); err != nil || l.ran("w") > 1 {
			return err
		}
		late := configMap("late", "1", "listed")
		if _, err := l.configMaps.Create(ctx, late, metav1.CreateOptions{}); err != nil {
			return err
		}
		// Another query shows when the cache has it, with no miss that would repeat the run by itself.
		return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			all, err := reader.List(ctx)
			return strings.Contains(names(all), "late="), err
		})
	})
	l.start()
	l.widget("w", "")
	l.awaitNote("w", "[late=1]")
}
