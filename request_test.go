package pintle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

func mutated[T any](t testing.TB, object *T, edit func(*pintle.Request[T]), options ...pintle.WhenOption) pintletest.Result[T] {
	app := pintle.New("app")
	pintle.When[T](app.Capability("c"), options...).On(pintle.Create).Mutate("m", func(_ context.Context, r *pintle.Request[T]) error { edit(r); return nil })
	return pintletest.Admit(t, app, object)
}

func samplePod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p", Labels: map[string]string{"empty": "", "kept": "1"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "app", Image: "app:1", Args: []string{"a", "b"},
			Env:       []corev1.EnvVar{{Name: "A", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{Key: "k"}}}},
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("1Gi")}},
		}}},
	}
}

func TestLabelAndAnnotationHelpers(t *testing.T) {
	r := mutated(t, samplePod(), func(r *pintle.Request[corev1.Pod]) {
		r.RemoveLabel("empty")
		r.RemoveAnnotation("absent")
		r.SetAnnotation("example.com/a", r.Label("kept"))
		if r.HasLabel("empty") || !r.HasAnnotation("example.com/a") {
			t.Error("the helpers do not see their own edits")
		}
	})
	if got := fmt.Sprint(r.Object.Labels, r.Object.Annotations); got != "map[kept:1] map[example.com/a:1]" {
		t.Errorf("got %s", got)
	}
}

func TestMerge(t *testing.T) {
	r := mutated(t, samplePod(), func(r *pintle.Request[corev1.Pod]) {
		r.Merge(corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"kept": "", "new": "2"}},
			Spec: corev1.PodSpec{AutomountServiceAccountToken: new(false), Containers: []corev1.Container{
				{Name: "app", Args: []string{"c"}, Env: []corev1.EnvVar{{Name: "A", Value: "plain"}}, Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("2")}}},
				{Name: "side", Image: "side:1"},
			}},
		})
	})
	spec := r.Object.Spec
	app := spec.Containers[0]
	got := fmt.Sprintf("%v %v %v %v %v %v %v %v", r.Object.Labels, *spec.AutomountServiceAccountToken, len(spec.Containers), app.Image, app.Args, app.Env[0].ValueFrom == nil, app.Resources.Limits.Cpu(), app.Resources.Limits.Memory())
	if want := "map[empty: kept: new:2] false 2 app:1 [c] true 2 1Gi"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMergeUnstructured(t *testing.T) {
	parse := func(spec string) (u unstructured.Unstructured) {
		if err := u.UnmarshalJSON([]byte(`{"apiVersion":"a.b/v1","kind":"K","metadata":{"name":"k"},"spec":` + spec + `}`)); err != nil {
			t.Fatal(err)
		}
		return u
	}
	r := mutated(t, new(parse(`{"on":true,"n":1,"parts":[{"name":"a","x":1}],"deep":{"kept":1}}`)), func(r *pintle.Request[unstructured.Unstructured]) {
		r.Merge(parse(`{"on":false,"n":0,"parts":[{"name":"a","y":2},{"name":"b"}],"deep":{"new":2}}`))
	}, pintle.Resource{Group: "a.b", Version: "v1", Kind: "K", Plural: "ks"})
	if got, want := fmt.Sprint(r.Object.Object["spec"]), "map[deep:map[kept:1 new:2] n:0 on:false parts:[map[name:a x:1 y:2] map[name:b]]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

type shared struct {
	Owner string `json:"owner,omitempty"`
	Zone  string `json:"zone,omitempty"`
}

type withPrivateFields struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		shared `json:",inline"`
		Size   int `json:"size,omitempty"`
	} `json:"spec"`
}

func TestMergeKeepsTheRestOfAStructWithUnexportedFields(t *testing.T) {
	var whole, partial withPrivateFields
	whole.Name, whole.Spec.Size, whole.Spec.Owner, partial.Spec.Zone = "w", 3, "ada", "north"
	r := mutated(t, &whole, func(r *pintle.Request[withPrivateFields]) { r.Merge(partial) }, pintle.Resource{Group: "a.b", Version: "v1", Kind: "K", Plural: "ks"})
	if got := fmt.Sprint(r.Object.Spec); got != "{{ada north} 3}" {
		t.Errorf("got %s, %v", got, r.Violations)
	}
}

func TestAnOldViolationDoesNotExcuseAChangeThatTheRuleRefuses(t *testing.T) {
	app := pintle.New("app")
	pintle.When[appsv1.Deployment](app.Capability("c")).On(pintle.Create, pintle.Update).
		Validate("size", func(_ context.Context, r *pintle.Request[appsv1.Deployment]) error {
			var denials []error
			if old, n := r.Old(), *r.Object.Spec.Replicas; n > 10 && (old == nil || n > *old.Spec.Replicas) {
				denials = append(denials, pintle.Deny("too many replicas"))
			}
			return errors.Join(append(denials, pintle.Deny("no owner"))...)
		})
	sized := func(n int32) *appsv1.Deployment {
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: appsv1.DeploymentSpec{Replicas: &n}}
	}
	for replicas, want := range map[int32]string{11: "[]", 1000: "[c/size: too many replicas]"} {
		if got := fmt.Sprint(pintletest.Admit(t, app, sized(replicas), pintletest.Updating(sized(12))).Violations); got != want {
			t.Errorf("from 12 to %d: got %s, want %s", replicas, got, want)
		}
	}
}

func TestAMutatorThatOnlyASecondPassReachesIsNotCalledUnstable(t *testing.T) {
	app := pintle.New("app")
	set := func(key string) func(context.Context, *pintle.Request[corev1.Pod]) error {
		return func(_ context.Context, r *pintle.Request[corev1.Pod]) error { r.SetLabel(key, "1"); return nil }
	}
	pods := pintle.When[corev1.Pod](app.Capability("c"))
	pods.On(pintle.Create).Mutate("first", set("a"))
	pods.WithLabel("a").On(pintle.Create).Mutate("second", set("b"))
	if r := pintletest.Admit(t, app, samplePod()); r.Object.Labels["b"] != "" || !strings.Contains(fmt.Sprint(r.Warnings), "c/second matches only after") {
		t.Errorf("got %v, %q", r.Object.Labels, r.Warnings)
	}
}

func TestContainersOfAWorkload(t *testing.T) {
	job := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "j"}}
	spec := &job.Spec.JobTemplate.Spec.Template.Spec
	spec.InitContainers, spec.Containers = []corev1.Container{{Name: "init"}}, []corev1.Container{{Name: "app"}}
	r := mutated(t, job, func(r *pintle.Request[batchv1.CronJob]) {
		for _, c := range r.Containers() {
			c.Image = c.Name + ":1"
		}
	})
	if spec = &r.Object.Spec.JobTemplate.Spec.Template.Spec; spec.InitContainers[0].Image != "init:1" || spec.Containers[0].Image != "app:1" {
		t.Errorf("got %+v", spec)
	}
	if r := mutated(t, &corev1.Service{}, func(r *pintle.Request[corev1.Service]) { r.Containers() }); r.Allowed {
		t.Error("a rule that could check no container passed")
	}
}

func TestManagedFieldsAreDecodedOnlyOnRequest(t *testing.T) {
	app := pintle.New("app")
	count := func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
		return pintle.Deny("%d", len(r.Object.ManagedFields))
	}
	pintle.When[corev1.Pod](app.Capability("c")).On(pintle.Create).Validate("a", count).Validate("b", count, pintle.WithManagedFields())
	p := samplePod()
	p.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "m"}}
	if got := fmt.Sprint(pintletest.Admit(t, app, p).Violations); got != "[c/a: 0 c/b: 1]" {
		t.Errorf("got %s", got)
	}
}

func TestPredicatesHooksAndPayloadsInProcess(t *testing.T) {
	app := pintle.New("app")
	var calls []string
	app.BeforeReview(func(_ context.Context, r pintle.Review) {
		calls = append(calls, "before "+r.Subresource)
		panic("only logged")
	})
	app.AfterReview(func(_ context.Context, _ pintle.Review, v pintle.Verdict) {
		calls = append(calls, fmt.Sprint("after ", v.Allowed))
	})
	pintle.When[autoscalingv1.Scale](app.Capability("c"), pintle.Of[appsv1.Deployment]()).
		Where(func(s *autoscalingv1.Scale) bool { return s.Spec.Replicas > 10 }).On(pintle.Update).
		Validate("cap", func(context.Context, *pintle.Request[autoscalingv1.Scale]) error { return pintle.Deny("over 100%%") })
	scale := func(n int32) *autoscalingv1.Scale {
		return &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: n}}
	}
	small, large := pintletest.Admit(t, app, scale(1)), pintletest.Admit(t, app, scale(11), pintletest.Updating(scale(1)))
	if got := fmt.Sprint(small.Matched, large.Violations, calls); got != "false [c/cap: over 100%] [before scale after true before scale after false]" {
		t.Errorf("got %s", got)
	}
}

func TestAMessageWithNoArgumentsStaysText(t *testing.T) {
	deny := pintle.Deny // out of vet's sight, as it is in a program that is only built
	if got := deny("50% of a%20b").Error(); got != "50% of a%20b" {
		t.Errorf("got %q", got)
	}
}

// recorder keeps the failures that the test kit reports.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

func TestTheTestKitCatchesUnsoundRules(t *testing.T) {
	app := pintle.New("app")
	grow := func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
		r.SetLabel("n", r.Label("n")+"x")
		return nil
	}
	pintle.When[corev1.Pod](app.Capability("c")).On(pintle.Create).Mutate("grows", grow).Validate("writes", grow)
	r := &recorder{TB: t}
	pintletest.Admit(r, app, samplePod())
	if !strings.Contains(r.failures, "c/grows is not idempotent") || !strings.Contains(r.failures, "c/writes: it changed the object") {
		t.Errorf("got %q", r.failures)
	}
}
