package pintle_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
)

func TestMistakesAboutChildrenAndFormerNamesAreRefusedAtStart(t *testing.T) {
	type c = *pintle.Capability
	reconciler := func(c c, name string, former ...string) {
		idle := func(context.Context, *pintle.Run[corev1.Pod]) error { return nil }
		pintle.When[corev1.Pod](c).Reconcile(name, idle, pintle.Formerly(former...))
	}
	for want, declare := range map[string]func(c){
		"only one of WholeSpec and SharedSpec":   func(c c) { pintle.Owns[corev1.Pod](c, pintle.WholeSpec(), pintle.SharedSpec()) },
		"only one of Replaceable and NeverPrune": func(c c) { pintle.Owns[corev1.Pod](c, pintle.Replaceable(), pintle.NeverPrune()) },
		"destroys its data":                      func(c c) { pintle.Owns[corev1.PersistentVolumeClaim](c, pintle.Replaceable()) },
		"not of Reads":                           func(c c) { pintle.Reads[corev1.Pod](c, pintle.WholeSpec()) },
		`"a/b/c/d" must be NAME`:                 func(c c) { reconciler(c, "r", "a/b/c/d") },
		`"a,b/c/d" must be NAME`:                 func(c c) { reconciler(c, "r", "a,b/c/d") },
		`"" must be NAME`:                        func(c c) { reconciler(c, "r", "") },
		"is its present one":                     func(c c) { reconciler(c, "r", "c/r") },
		"app/c/live also belongs to c/live":      func(c c) { reconciler(c, "live"); reconciler(c, "r", "live") },
		"app/c/old also belongs to c/second":     func(c c) { reconciler(c, "first", "old"); reconciler(c, "second", "app/c/old") },
		"only for reconcilers": func(c c) {
			idle := func(context.Context, *pintle.Event[corev1.Pod]) error { return nil }
			pintle.When[corev1.Pod](c).On(pintle.Create).Watch("w", idle, pintle.Formerly("old"))
		},
	} {
		app := pintle.New("app")
		declare(app.Capability("c", pintle.AllNamespaces()))
		if err := mistakesOf(app); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
