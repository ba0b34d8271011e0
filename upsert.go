package pintle

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/internal/merge"
)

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
