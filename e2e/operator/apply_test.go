package operator

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

func TestAnEditorAppliesOnlyToTheObjectThatWasRead(t *testing.T) {
	l := newLab(t)
	editor := pintle.Edits[corev1.ConfigMap](l.c, pintle.Permit(pintle.CreateObjects, pintle.DeleteObjects))
	ctxOf := l.handlerContext()
	l.start()
	apply := func(read metav1.ObjectMeta, data map[string]string) (*corev1.ConfigMap, error) {
		meta := metav1.ObjectMeta{Namespace: l.ns, Name: "shared", UID: read.UID, ResourceVersion: read.ResourceVersion}
		return editor.As("peer").Apply(ctxOf(), &corev1.ConfigMap{ObjectMeta: meta, Data: data})
	}
	conflicts := func(what string, read metav1.ObjectMeta) {
		t.Helper()
		_, err := apply(read, map[string]string{"lost": "1"})
		if !apierrors.IsConflict(err) {
			t.Errorf("applying to %s: got %v, want a conflict", what, err)
		}
	}

	created, err := apply(metav1.ObjectMeta{}, map[string]string{"kept": "1", "dropped": "1"})
	l.must(err)
	conflicts("an object that was thought absent", metav1.ObjectMeta{})
	l.must(editor.Edit(ctxOf(), l.ns, "shared", func(c *corev1.ConfigMap) error {
		c.Data["another-writers"] = "1"
		return nil
	}))
	conflicts("an object that has changed", created.ObjectMeta)

	var current metav1.ObjectMeta
	l.must(editor.Edit(ctxOf(), l.ns, "shared", func(c *corev1.ConfigMap) error {
		current = *c.ObjectMeta.DeepCopy()
		return nil
	}))
	changed, err := apply(current, map[string]string{"kept": "2"})
	l.must(err)
	if want := map[string]string{"kept": "2", "another-writers": "1"}; !maps.Equal(changed.Data, want) {
		t.Errorf("got %v, want %v", changed.Data, want)
	}

	l.must(editor.Delete(ctxOf(), changed))
	conflicts("an object that was deleted", changed.ObjectMeta)
	_, err = apply(metav1.ObjectMeta{ResourceVersion: changed.ResourceVersion}, nil)
	if err == nil || !strings.Contains(err.Error(), "no UID") {
		t.Errorf("without a UID, got %v", err)
	}
}
