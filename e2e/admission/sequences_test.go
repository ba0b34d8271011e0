package admission

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/pintle-dev/pintle"
)

// finding is a violation as the model knows it: with the value at fault, which no message gives away.
type finding struct{ container, field, value string }

func badImages(spec *corev1.PodSpec) []finding {
	var found []finding
	for _, c := range pintle.Containers(spec) {
		if !strings.HasPrefix(c.Image, "corp/") {
			found = append(found, finding{c.Name, "image", c.Image})
		}
	}
	return found
}

func deploymentFindings(meta metav1.ObjectMeta, replicas int32, spec *corev1.PodSpec) []finding {
	found := badImages(spec)
	if replicas > 10 {
		found = append(found, finding{"", "spec.replicas", fmt.Sprint(replicas)})
	}
	if tier := meta.Labels["tier"]; strings.HasPrefix(tier, "bad") {
		found = append(found, finding{"", "metadata.labels.tier", tier})
	}
	return found
}

func podFindings(p *corev1.Pod) []finding {
	found := badImages(&p.Spec)
	for _, c := range p.Spec.Containers {
		if cpu := c.Resources.Limits.Cpu(); cpu.MilliValue() > 1000 {
			found = append(found, finding{c.Name, "resources.limits.cpu", cpu.String()})
		}
	}
	if strings.HasPrefix(p.Spec.NodeName, "control") {
		found = append(found, finding{"", "spec.nodeName", p.Spec.NodeName})
	}
	return found
}

// A style is one of the ways in which people write a rule.
type style struct{ stopsAtFirst, namesFields bool }

func (s style) deny(found []finding) error {
	var denials []error
	for _, f := range found {
		denial := pintle.Deny("refused")
		if s.namesFields {
			denial = denial.Container(f.container).Field(f.field)
		}
		if s.stopsAtFirst {
			return denial
		}
		denials = append(denials, denial)
	}
	return errors.Join(denials...)
}

// A step is one write. mustWork says, of the findings before it, whether it has to be allowed.
type step struct {
	name     string
	write    func() error
	mustWork func([]finding) bool
}

func always([]finding) bool { return true }
func never([]finding) bool  { return false }

func ifClean(found []finding) bool { return len(found) == 0 }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func image(random *rand.Rand) (string, func([]finding) bool) {
	if random.IntN(2) == 0 {
		return pick(random, "evil/a:1", "evil/b:1"), never
	}
	return pick(random, "corp/a:1", "corp/b:1"), ifClean
}

func (l *lab) deploymentStep(random *rand.Rand, name string) step {
	patch := func(body string, mustWork func([]finding) bool) step {
		return step{body, func() error { return l.patchDeployment(name, body) }, mustWork}
	}
	replicas := pick[int32](random, 0, 2, 10, 11, 12, 1000)
	scalable := func(found []finding) bool {
		tooMany := slices.ContainsFunc(found, func(f finding) bool { return f.field == "spec.replicas" })
		return replicas <= 10 && (!tooMany || len(found) == 1)
	}
	switch random.IntN(6) {
	case 0:
		return step{fmt.Sprint("scale to ", replicas), func() error { return errOf(l.scale(name, replicas)) }, scalable}
	case 1:
		return patch(fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas), scalable)
	case 2:
		to, mustWork := image(random)
		return patch(fmt.Sprintf(`{"spec":{"template":{"spec":{"containers":[{"name":%q,"image":%q}]}}}}`, pick(random, "app", "side"), to), mustWork)
	case 3:
		return patch(fmt.Sprintf(`{"metadata":{"labels":{"tier":%q}}}`, pick(random, "good", "bad1", "bad2")), never)
	case 4:
		return patch(`{"metadata":{"finalizers":null}}`, always)
	}
	return patch(fmt.Sprintf(`{"metadata":{"labels":{"release":"%d"}}}`, random.IntN(100)), always)
}

func (l *lab) podStep(random *rand.Rand, name string) step {
	patch := func(body string, mustWork func([]finding) bool) step {
		return step{body, func() error { return errOf(l.patchPod(name, body)) }, mustWork}
	}
	to, mustWork := image(random)
	switch random.IntN(6) {
	case 0:
		cpu := pick(random, "500m", "1", "2", "64")
		return step{"resize to " + cpu, func() error { return errOf(l.resize(name, cpu)) }, never}
	case 1:
		container := fmt.Sprint("debug-", random.Uint32())
		return step{"debug with " + to, func() error { return errOf(l.debug(name, container, to)) }, mustWork}
	case 2:
		node, older := pick(random, "worker", "control-1", "control-2"), random.IntN(2) == 0
		return step{"bind to " + node, func() error { return l.bind(l.client, older, name, node, nil) }, never}
	case 3:
		return patch(fmt.Sprintf(`{"spec":{"containers":[{"name":%q,"image":%q}]}}`, pick(random, "app", "side"), to), mustWork)
	case 4:
		return patch(`{"metadata":{"finalizers":null}}`, always)
	}
	return patch(fmt.Sprintf(`{"metadata":{"labels":{"release":"%d"}}}`, random.IntN(100)), always)
}

func TestNoSequenceOfWritesStoresANewOrChangedViolation(t *testing.T) {
	t.Parallel()
	const objects, steps = 8, 15
	for seed, s := range []style{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", s), func(t *testing.T) {
			l := newLab(t)
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			// These are older than the rules, so some already violate them. The first does not.
			for i := range objects {
				d, p := deployment(fmt.Sprint("o", i), 1, nil), limited(fmt.Sprint("o", i), "1")
				side := corev1.Container{Name: "side", Image: "corp/a:1"}
				app := "corp/a:1"
				if i > 0 {
					app, _ = image(random)
					side.Image, _ = image(random)
					d.Spec.Replicas, d.Labels = new(pick[int32](random, 1, 11)), map[string]string{"tier": pick(random, "good", "bad1")}
					p = limited(p.Name, pick(random, "1", "2"))
				}
				for _, spec := range []*corev1.PodSpec{&d.Spec.Template.Spec, &p.Spec} {
					spec.Containers[0].Image = app
					spec.Containers = append(spec.Containers, side)
				}
				d.Finalizers, p.Finalizers = []string{"example.com/a"}, []string{"example.com/a"}
				l.must(l.createDeployment(d))
				l.must(errOf(l.createPod(p)))
			}
			pintle.When[appsv1.Deployment](l.c).On(pintle.Create, pintle.Update).Validate("deployments", func(_ context.Context, r *deploymentRequest) error {
				return s.deny(deploymentFindings(r.Object.ObjectMeta, *r.Object.Spec.Replicas, r.PodSpec()))
			})
			pintle.When[corev1.Pod](l.c).On(pintle.Create, pintle.Update).Validate("pods", func(_ context.Context, r *podRequest) error {
				return s.deny(podFindings(r.Object))
			})
			l.start()

			for i := range objects {
				name := fmt.Sprint("o", i)
				l.walk(steps, func() step { return l.deploymentStep(random, name) }, func() []finding {
					d, err := l.client.AppsV1().Deployments(l.ns).Get(t.Context(), name, metav1.GetOptions{})
					l.must(err)
					return deploymentFindings(d.ObjectMeta, *d.Spec.Replicas, &d.Spec.Template.Spec)
				})
				l.walk(steps, func() step { return l.podStep(random, name) }, func() []finding {
					p, err := l.client.CoreV1().Pods(l.ns).Get(t.Context(), name, metav1.GetOptions{})
					l.must(err)
					return podFindings(p)
				})
			}
		})
	}
}

func (l *lab) walk(steps int, next func() step, stored func() []finding) {
	l.Helper()
	before := stored()
	for range steps {
		s := next()
		err := s.write()
		after := stored()
		if !sets.New(before...).HasAll(after...) {
			l.Errorf("%s turned %v into %v", s.name, before, after)
		}
		if err != nil && s.mustWork(before) {
			l.Errorf("%s was refused with %v: %v: %s", s.name, before, err, l.lastWarning())
		}
		before = after
	}
}

func (l *lab) lastWarning() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.warnings) == 0 {
		return ""
	}
	return l.warnings[len(l.warnings)-1]
}
