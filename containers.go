package pintle

import (
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/internal/merge"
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

// Named is the list elements that [Upsert] can tell apart.
type Named interface {
	corev1.Container | corev1.EnvVar | corev1.Volume | corev1.VolumeMount |
		corev1.ContainerPort | corev1.ServicePort | corev1.LocalObjectReference
}

// Upsert replaces the element with item's name, or appends item if there is none, and returns
// the list. Unlike append, it keeps a mutator idempotent. Volume mounts go by their mount
// path, and an item with no name is appended unless an equal one is there.
func Upsert[E Named](list []E, item E) []E {
	name := merge.Name(reflect.ValueOf(item))
	i := slices.IndexFunc(list, func(have E) bool {
		return merge.Name(reflect.ValueOf(have)) == name && (name != "" || reflect.DeepEqual(have, item))
	})
	if i < 0 {
		return append(list, item)
	}
	list[i] = item
	return list
}
