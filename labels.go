package pintle

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// metadata fails the rule for a payload that has none, such as PodExecOptions.
func (r *Request[T]) metadata() metav1.Object {
	if meta, ok := untyped(r.Object).(metav1.Object); ok {
		return meta
	}
	r.call.Fail(fmt.Errorf("%T has no labels or annotations", r.Object))
	return &metav1.ObjectMeta{}
}

// reading tells the engine which key the rule cares about, which shows what its denials depend on.
func (r *Request[T]) reading(key string) metav1.Object {
	r.call.ReadKey(key)
	return r.metadata()
}

// Label returns the value of one of the object's labels, or "".
func (r *Request[T]) Label(key string) string { return r.reading(key).GetLabels()[key] }

// HasLabel reports whether the object has the label, with any value.
func (r *Request[T]) HasLabel(key string) bool { return has(r.reading(key).GetLabels(), key) }

// SetLabel sets a label on the object.
func (r *Request[T]) SetLabel(key, value string) {
	meta := r.metadata()
	meta.SetLabels(withEntry(meta.GetLabels(), key, value))
}

// RemoveLabel removes a label, if the object has it.
func (r *Request[T]) RemoveLabel(key string) {
	meta := r.metadata()
	if labels := meta.GetLabels(); has(labels, key) {
		delete(labels, key)
		meta.SetLabels(labels)
	}
}

// Annotation returns the value of one of the object's annotations, or "".
func (r *Request[T]) Annotation(key string) string { return r.reading(key).GetAnnotations()[key] }

// HasAnnotation reports whether the object has the annotation, with any value.
func (r *Request[T]) HasAnnotation(key string) bool { return has(r.reading(key).GetAnnotations(), key) }

// SetAnnotation sets an annotation on the object.
func (r *Request[T]) SetAnnotation(key, value string) {
	meta := r.metadata()
	meta.SetAnnotations(withEntry(meta.GetAnnotations(), key, value))
}

// RemoveAnnotation removes an annotation, if the object has it.
func (r *Request[T]) RemoveAnnotation(key string) {
	meta := r.metadata()
	if annotations := meta.GetAnnotations(); has(annotations, key) {
		delete(annotations, key)
		meta.SetAnnotations(annotations)
	}
}

func has(m map[string]string, key string) bool {
	_, ok := m[key]
	return ok
}

func withEntry(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}
