package pintle

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// PodSpec returns the spec of a Pod, or of the template in a built-in workload. Edits
// to it are edits to the object. For any other type the rule fails, so that it cannot pass by
// checking nothing.
func (r *Request[T]) PodSpec() *corev1.PodSpec {
	switch o := untyped(r.Object).(type) {
	case *corev1.Pod:
		return &o.Spec
	case *corev1.PodTemplate:
		return &o.Template.Spec
	case *corev1.ReplicationController:
		if o.Spec.Template != nil {
			return &o.Spec.Template.Spec
		}
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *appsv1.DaemonSet:
		return &o.Spec.Template.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec
	default:
		r.call.Fail(fmt.Errorf("%T is not a Pod or a built-in workload: pass its pod spec to pintle.Containers", r.Object))
	}
	return &corev1.PodSpec{}
}

// Containers returns every container of [Request.PodSpec], as [Containers] does.
func (r *Request[T]) Containers() []*corev1.Container { return Containers(r.PodSpec()) }

// Containers returns a spec's init, regular and ephemeral containers, in that
// order. Edits to them are edits to the spec.
func Containers(spec *corev1.PodSpec) []*corev1.Container {
	all := make([]*corev1.Container, 0, len(spec.InitContainers)+len(spec.Containers)+len(spec.EphemeralContainers))
	for i := range spec.InitContainers {
		all = append(all, &spec.InitContainers[i])
	}
	for i := range spec.Containers {
		all = append(all, &spec.Containers[i])
	}
	for i := range spec.EphemeralContainers {
		all = append(all, (*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	return all
}
