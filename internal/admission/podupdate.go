package admission

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/patch"
)

// updatablePart drops the edits that the API server refuses on an existing Pod. Without this,
// a Pod that is older than a mutator could never be updated again, not even to lose a finalizer.
func updatablePart(raw []byte, p patch.Patch) (patch.Patch, error) {
	inSpec := func(op patch.Operation) bool { return strings.HasPrefix(op.Path+"/", "/spec/") }
	if !slices.ContainsFunc(p, inSpec) {
		return p, nil
	}
	edited, err := patch.Apply(raw, p)
	if err != nil {
		return nil, err
	}
	var before, wanted corev1.Pod
	if err := codec.Decode(raw, &before, codec.Options{}); err != nil {
		return nil, err
	}
	if err := codec.Decode(edited, &wanted, codec.Options{}); err != nil {
		return nil, err
	}
	after := codec.Clone(&before)
	copyUpdatable(&after.Spec, &wanted.Spec)
	spec, err := patch.Diff(raw, &before, after)
	return append(slices.DeleteFunc(p, inSpec), spec...), err
}

func copyUpdatable(to, from *corev1.PodSpec) {
	copyImages(to.Containers, from.Containers)
	copyImages(to.InitContainers, from.InitContainers)
	if d := from.ActiveDeadlineSeconds; d != nil && (to.ActiveDeadlineSeconds == nil || *d < *to.ActiveDeadlineSeconds) {
		to.ActiveDeadlineSeconds = d
	}
	for _, t := range from.Tolerations {
		if !slices.ContainsFunc(to.Tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&t) }) {
			to.Tolerations = append(to.Tolerations, t)
		}
	}
	to.SchedulingGates = slices.DeleteFunc(to.SchedulingGates, func(g corev1.PodSchedulingGate) bool {
		return !slices.Contains(from.SchedulingGates, g)
	})
}

func copyImages(to, from []corev1.Container) {
	for i := range to {
		if j := slices.IndexFunc(from, func(c corev1.Container) bool { return c.Name == to[i].Name }); j >= 0 {
			to[i].Image = from[j].Image
		}
	}
}
