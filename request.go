package pintle

import (
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/merge"
)

// Request is one write, as a mutator or validator sees it. It is valid until the handler returns.
type Request[T any] struct {
	// Object is what is being written. On Delete it is the object being deleted.
	Object *T
	// Operation is Update when an ephemeral container is added.
	Operation Operation
	// Subresource is empty for a write to the object itself.
	Subresource string
	// Namespace is empty for a cluster-scoped kind. For a Namespace it is its name.
	Namespace string
	// Name is empty in a mutator while the object has only generateName.
	Name string
	// DryRun says that nothing will be stored. Writes through Pintle are then refused.
	DryRun bool

	call decl.Call
}

func newRequest[T any](call decl.Call) *Request[T] {
	s := call.Summary()
	return &Request[T]{
		Object: typed[T](call.Object()), Operation: Operation(s.Operation), Subresource: s.Subresource,
		Namespace: s.Namespace, Name: s.Name, DryRun: s.DryRun, call: call,
	}
}

// Old returns the stored object, decoded on first use. It is nil on Create and Connect.
func (r *Request[T]) Old() *T { return typed[T](r.call.Old()) }

// User returns who made the request. A validator that asks is taken to be about the
// requester, and its denials are not excused by the state of the stored object.
func (r *Request[T]) User() authenticationv1.UserInfo { return r.call.User() }

// Warn shows one line to the requester, whatever the verdict. It formats as [Deny] does.
func (r *Request[T]) Warn(format string, args ...any) { r.call.Warn(sprintf(format, args...)) }

// Skip notes that the rule does not apply to this request, for explain to show. It changes
// no verdict: the handler then returns nil.
func (r *Request[T]) Skip(why string) { r.call.Skip(why) }

// NamespaceLabel returns a label of the request's namespace, and whether it is set. The binding
// must have a filter on namespace labels, which is what makes them available; otherwise the rule fails.
func (r *Request[T]) NamespaceLabel(key string) (string, bool) { return r.call.NamespaceLabel(key) }

// Audit adds an annotation to the request's entry in the API server's audit log. The key
// is cut to 63 characters, and any but letters, digits, '-', '_' and '.' become dashes.
func (r *Request[T]) Audit(key, value string) { r.call.Audit(key, value) }

// Merge sets in the object whatever is not zero in partial. Structs and maps merge, and so
// do lists of named elements, such as containers. Other lists are replaced.
func (r *Request[T]) Merge(partial T) { merge.Into(r.Object, codec.Copy(&partial)) }

// metadata fails the rule for a payload that has none, such as PodExecOptions.
func (r *Request[T]) metadata() metav1.Object {
	if meta, ok := untyped(r.Object).(metav1.Object); ok {
		return meta
	}
	r.call.Fail(fmt.Errorf("%T has no labels or annotations", r.Object))
	return &metav1.ObjectMeta{}
}

// Label returns the value of one of the object's labels, or "".
func (r *Request[T]) Label(key string) string { return r.metadata().GetLabels()[key] }

// HasLabel reports whether the object has the label, with any value.
func (r *Request[T]) HasLabel(key string) bool { return has(r.metadata().GetLabels(), key) }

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
func (r *Request[T]) Annotation(key string) string { return r.metadata().GetAnnotations()[key] }

// HasAnnotation reports whether the object has the annotation, with any value.
func (r *Request[T]) HasAnnotation(key string) bool { return has(r.metadata().GetAnnotations(), key) }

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
