// Package site is the custom resource of the reconcile benchmark, and the work that both contenders do for it.
package site

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of Site.
var GroupVersion = schema.GroupVersion{Group: "reconcile.bench.example", Version: "v1"}

// Workers is how many objects each contender handles at once.
const Workers = 8

// Site reads one Secret and owns one ConfigMap.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Secret string `json:"secret"`
		Title  string `json:"title"`
	} `json:"spec"`
	Status struct {
		Checksum           string             `json:"checksum,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// Data is what a site's ConfigMap must hold.
func Data(s *Site, secret *corev1.Secret) map[string]string {
	sum := sha256.Sum256(secret.Data["token"])
	return map[string]string{"title": s.Spec.Title, "checksum": hex.EncodeToString(sum[:])}
}

// DeepCopyObject is for controller-runtime.
func (s *Site) DeepCopyObject() runtime.Object {
	c := *s
	s.DeepCopyInto(&c.ObjectMeta)
	c.Status.Conditions = slices.Clone(s.Status.Conditions)
	return &c
}

// List is for controller-runtime.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Site `json:"items"`
}

// DeepCopyObject is for controller-runtime.
func (l *List) DeepCopyObject() runtime.Object {
	c := *l
	c.Items = make([]Site, len(l.Items))
	for i := range l.Items {
		c.Items[i] = *l.Items[i].DeepCopyObject().(*Site)
	}
	return &c
}
