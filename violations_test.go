package pintle_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

type (
	deploymentRequest = pintle.Request[appsv1.Deployment]
	deploymentCheck   = func(*deploymentRequest) error
	deploymentEdit    = func(*appsv1.Deployment)
)

func denyIf(violated bool, denial *pintle.Denial) error {
	if violated {
		return denial
	}
	return nil
}

func atMostTen(denial *pintle.Denial) deploymentCheck {
	return func(r *deploymentRequest) error { return denyIf(*r.Object.Spec.Replicas > 10, denial) }
}

// eachImage denies the first container whose image is not from the registry, or with all each of them.
func eachImage(all bool, denial func(container string) *pintle.Denial) deploymentCheck {
	return func(r *deploymentRequest) error {
		var denials []error
		for _, c := range r.Containers() {
			if strings.HasPrefix(c.Image, "corp/") {
				continue
			}
			if !all {
				return denial(c.Name)
			}
			denials = append(denials, denial(c.Name))
		}
		return errors.Join(denials...)
	}
}

func firstOf(checks ...deploymentCheck) deploymentCheck {
	return func(r *deploymentRequest) error {
		for _, check := range checks {
			if err := check(r); err != nil {
				return err
			}
		}
		return nil
	}
}

func onlyForBronze(check deploymentCheck) deploymentCheck {
	return func(r *deploymentRequest) error {
		if r.Object.Labels["tier"] != "bronze" {
			return nil
		}
		return check(r)
	}
}

func noLatest(r *deploymentRequest) error {
	isLatest := func(c *corev1.Container) bool { return strings.HasSuffix(c.Image, ":latest") }
	return denyIf(slices.ContainsFunc(r.Containers(), isLatest), pintle.Deny("it needs a tag"))
}

func scaled(n int32) deploymentEdit { return func(d *appsv1.Deployment) { d.Spec.Replicas = &n } }

func labelled(key, value string) deploymentEdit {
	return func(d *appsv1.Deployment) { d.Labels[key] = value }
}

func running(container int, image string) deploymentEdit {
	return func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[container].Image = image }
}

func TestAnOldViolationMayStayButNeverChange(t *testing.T) {
	vague := func(string) *pintle.Denial { return pintle.Deny("refused") }
	precise := func(name string) *pintle.Denial { return pintle.Deny("refused").Container(name).Field("image") }
	badImage := []deploymentEdit{running(0, "evil/a:1")}
	withArgs := func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Args = []string{"-v"} }
	type edits = map[string]deploymentEdit

	for name, c := range map[string]struct {
		check           deploymentCheck
		stored          []deploymentEdit
		allowed, denied edits
	}{
		"replicas, with no field": {
			atMostTen(pintle.Deny("too big")), []deploymentEdit{scaled(11)},
			edits{"mended": scaled(10)}, edits{"more": scaled(1000), "fewer": scaled(12)},
		},
		"replicas, with the field": {
			atMostTen(pintle.Deny("too big").Field("spec.replicas")), []deploymentEdit{scaled(11)},
			edits{"a new image": running(0, "corp/a:2")}, edits{"more": scaled(1000)},
		},
		"replicas, with a field that leads nowhere": {
			atMostTen(pintle.Deny("too big").Field("size")), []deploymentEdit{scaled(11)}, nil, edits{"more": scaled(1000)},
		},
		"replicas, with the wrong field": {
			atMostTen(pintle.Deny("too big").Field("spec.strategy")), []deploymentEdit{scaled(11)}, nil, edits{"more": scaled(1000)},
		},
		"too few replicas": {
			func(r *deploymentRequest) error { return denyIf(*r.Object.Spec.Replicas < 7, pintle.Deny("too small")) },
			nil, nil, edits{"fewer": scaled(1), "none": scaled(0)},
		},
		"replicas, where a label turns the rule on": {
			func(r *deploymentRequest) error {
				return denyIf(r.Object.Labels["tier"] == "bronze" && *r.Object.Spec.Replicas > 10, pintle.Deny("too big"))
			},
			[]deploymentEdit{scaled(11)}, nil, edits{"more": scaled(1000)},
		},
		"an image, with no field": {
			eachImage(true, vague), badImage,
			edits{"scaled": scaled(500), "scaled to nothing": scaled(0), "paused": func(d *appsv1.Deployment) { d.Spec.Paused = true }},
			edits{"another": running(0, "evil/b:1"), "a second": running(1, "evil/a:1")},
		},
		"an image, with its container and field": {
			eachImage(true, precise), badImage,
			edits{"scaled": scaled(500), "its arguments": withArgs, "the other's image": running(1, "corp/b:2")},
			edits{"another": running(0, "evil/b:1"), "a second": running(1, "evil/a:1")},
		},
		"an image, by its index": {
			eachImage(true, func(string) *pintle.Denial { return pintle.Deny("no").Field("spec.template.spec.containers[0].image") }), badImage,
			edits{"its arguments": withArgs}, edits{"another": running(0, "evil/b:1"), "a second": running(1, "evil/a:1")},
		},
		"an image, in a rule that stops at the first": {
			eachImage(false, precise), badImage,
			edits{"scaled": scaled(500), "the other's image": running(1, "corp/b:2")},
			edits{"another": running(0, "evil/b:1"), "a second": running(1, "evil/a:1")},
		},
		"an image that hides a limit on replicas": {
			firstOf(eachImage(false, vague), atMostTen(pintle.Deny("too big"))), badImage,
			edits{"within the limit": scaled(9)}, edits{"past the limit": scaled(11)},
		},
		"an image that hides an old violation of that limit": {
			firstOf(eachImage(false, precise), atMostTen(pintle.Deny("too big"))), append(badImage, scaled(11)),
			edits{"mended": scaled(10)}, edits{"more": scaled(1000)},
		},
		"an image behind a limit on replicas": {
			firstOf(atMostTen(pintle.Deny("too big")), eachImage(false, vague)), badImage,
			edits{"within the limit": scaled(9)}, edits{"past the limit": scaled(11)},
		},
		"a missing label that hides a limit on replicas": {
			firstOf(
				func(r *deploymentRequest) error {
					return denyIf(r.Object.Labels["owner"] == "", pintle.Deny("it needs an owner label"))
				},
				atMostTen(pintle.Deny("too big")),
			),
			nil, edits{"within the limit": scaled(9)}, edits{"past the limit": scaled(11)},
		},
		"a label that turns on a rule whose first denial hides an old violation": {
			onlyForBronze(firstOf(noLatest, atMostTen(pintle.Deny("too big")))), []deploymentEdit{running(0, "a:latest"), scaled(11)},
			edits{"mended": scaled(10)}, edits{"more": scaled(1000)},
		},
		"a label that turns on a rule about another label": {
			onlyForBronze(func(r *deploymentRequest) error {
				return denyIf(r.Object.Labels["zone"] != "eu", pintle.Deny("the zone is not allowed"))
			}),
			[]deploymentEdit{labelled("zone", "us")}, edits{"scaled": scaled(500)}, edits{"another": labelled("zone", "cn")},
		},
		"an annotation that opts out of a rule whose first denial cannot be repaired": {
			func(r *deploymentRequest) error {
				if r.HasAnnotation("skip") {
					return nil
				}
				unknownTeam := denyIf(r.Label("team") != "payments", pintle.Deny("unknown").Field("metadata.labels.team"))
				return cmp.Or(unknownTeam, eachImage(false, precise)(r))
			},
			nil, edits{"scaled": scaled(500)}, edits{"a forbidden image": running(0, "evil/a:1"), "a wrong team": labelled("team", "z")},
		},
		"labels that are demanded in the order of a map": {
			func(r *deploymentRequest) error {
				for key := range map[string]bool{"owner": true, "cost": true, "team": true} {
					if !r.HasLabel(key) {
						return pintle.Deny("it needs %s", key)
					}
				}
				return atMostTen(pintle.Deny("too big"))(r)
			},
			nil, edits{"within the limit": scaled(9)}, edits{"past the limit": scaled(11)},
		},
		"an image, in a rule that also reads a label and has another's name in its message": {
			func(r *deploymentRequest) error {
				unowned := denyIf(r.Label("tier") == "", pintle.Deny("unowned"))
				return cmp.Or(unowned, denyIf(r.PodSpec().Containers[0].Image == "a:latest", pintle.Deny("it needs a version")))
			},
			[]deploymentEdit{running(0, "a:latest")}, edits{"that label": labelled("tier", "gold"), "the other": labelled("version", "2")}, nil,
		},
		"a missing field": {
			func(r *deploymentRequest) error {
				token := r.PodSpec().AutomountServiceAccountToken
				return denyIf(token == nil || *token, pintle.Deny("refused"))
			},
			nil, edits{"scaled": scaled(500)},
			edits{"set wrongly": func(d *appsv1.Deployment) { d.Spec.Template.Spec.AutomountServiceAccountToken = new(true) }},
		},
		"a forbidden value of a label": {
			func(r *deploymentRequest) error {
				return denyIf(strings.HasPrefix(r.Object.Labels["tier"], "b"), pintle.Deny("refused"))
			},
			nil, edits{"scaled": scaled(500)}, edits{"another": labelled("tier", "brass")},
		},
		"a label that must be one of a list": {
			func(r *deploymentRequest) error {
				return denyIf(r.Object.Labels["tier"] != "gold", pintle.Deny("tier must be gold"))
			},
			nil, edits{"scaled": scaled(500)}, edits{"another": labelled("tier", "brass")},
		},
		"the same, read by the helper, with a message that says nothing": {
			func(r *deploymentRequest) error { return denyIf(r.Label("zone") != "eu", pintle.Deny("refused")) },
			nil, edits{"scaled": scaled(500)}, edits{"set wrongly": labelled("zone", "us")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			allowed := edits{
				"a new label":           labelled("a", "b"),
				"a label overwritten":   labelled("release", "2"),
				"a label removed":       func(d *appsv1.Deployment) { delete(d.Labels, "release") },
				"a first annotation":    func(d *appsv1.Deployment) { d.Annotations = map[string]string{"note": "x"} },
				"a finalizer removed":   func(d *appsv1.Deployment) { d.Finalizers = nil },
				"a finalizer added":     func(d *appsv1.Deployment) { d.Finalizers = append(d.Finalizers, "example.com/b") },
				"nothing at all":        func(*appsv1.Deployment) {},
				"only the bookkeeping ": func(d *appsv1.Deployment) { d.Generation++ },
			}
			for what, edit := range c.allowed {
				allowed[what] = edit
			}
			for want, cases := range map[bool]edits{true: allowed, false: c.denied} {
				for what, edit := range cases {
					if got := admitUpdate(t, c.check, c.stored, edit); got.Allowed != want {
						t.Errorf("%s: allowed is %v, with %v and %q", what, got.Allowed, got.Violations, got.Warnings)
					}
				}
			}
		})
	}
}

func admitUpdate(t *testing.T, check deploymentCheck, before []deploymentEdit, edit deploymentEdit) pintletest.Result[appsv1.Deployment] {
	t.Helper()
	app := pintle.New("app")
	pintle.When[appsv1.Deployment](app.Capability("c")).On(pintle.Create, pintle.Update).
		Validate("rule", func(_ context.Context, r *deploymentRequest) error { return check(r) })
	stored := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{
			Name: "web", Labels: map[string]string{"tier": "bronze", "release": "1"}, Finalizers: []string{"example.com/a"},
		},
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(3)), Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "a", Image: "corp/a:1"}, {Name: "b", Image: "corp/b:1"}},
		}}},
	}
	for _, edit := range before {
		edit(stored)
	}
	if pintletest.Admit(t, app, stored).Allowed {
		t.Fatal("the stored object has no violation")
	}
	updated := stored.DeepCopy()
	edit(updated)
	return pintletest.Admit(t, app, updated, pintletest.Updating(stored))
}

func TestWhereNothingShowsWhatAViolationIsAboutALabelKeepsItsValue(t *testing.T) {
	check := func(r *deploymentRequest) error {
		return denyIf(r.Object.Labels["tier"] != "gold", pintle.Deny("refused"))
	}
	got := admitUpdate(t, check, nil, labelled("tier", "brass"))
	if got.Allowed || !strings.Contains(fmt.Sprint(got.Warnings), "changes metadata.labels.tier, and the denial names no field") {
		t.Errorf("got %+v", got)
	}
	if got := admitUpdate(t, check, nil, labelled("other", "x")); !got.Allowed {
		t.Errorf("a new label was refused: %q", got.Warnings)
	}
}

func TestANilDenialDeniesNothing(t *testing.T) {
	var none *pintle.Denial
	for name, err := range map[string]error{
		"alone": none, "with a field": none.Field("a").Container("b"), "joined": errors.Join(none, none), "wrapped": fmt.Errorf("x: %w", none),
	} {
		app := pintle.New("app")
		pintle.When[corev1.Pod](app.Capability("c")).On(pintle.Create).
			Validate("none", func(context.Context, *pintle.Request[corev1.Pod]) error { return err }).
			Validate("one", func(context.Context, *pintle.Request[corev1.Pod]) error { return errors.Join(err, pintle.Deny("no")) })
		if got := fmt.Sprint(pintletest.Admit(t, app, samplePod()).Violations); got != "[c/one: no]" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAPodRuleWarnsOnWorkloadsAfterMutatorsAndDefaults(t *testing.T) {
	app := pintle.New("app")
	pods := pintle.When[corev1.Pod](app.Capability("c")).On(pintle.Create)
	pods.Mutate("inject", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
		r.Object.Spec.Containers = pintle.Upsert(r.Object.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:latest"})
		return nil
	})
	// A program may have taken the name that the warnings have.
	pods.Validate("workloads", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
		proxy := r.Object.Spec.Containers[len(r.Object.Spec.Containers)-1]
		return pintle.Deny("%s pulls %s", r.Name, proxy.ImagePullPolicy)
	})
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	web.Spec.Template.Spec = samplePod().Spec
	got := pintletest.Admit(t, app, web)
	if want := "[its Pods would be denied by c/workloads: web-xxxxx pulls Always]"; !got.Allowed || fmt.Sprint(got.Warnings) != want {
		t.Errorf("got %+v", got)
	}
}
