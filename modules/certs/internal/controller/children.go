package controller

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

// childName joins a parent's name and a suffix, within the limit on names.
func childName(parent, suffix string) string {
	if room := 253 - 1 - len(suffix); len(parent) > room {
		parent = strings.TrimRight(parent[:room-9], ".-") + "-" + digest(parent)[:8]
	}
	return parent + "-" + suffix
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func ownerReference(owner metav1.Object, resource pintle.Resource) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: resource.Group + "/" + resource.Version, Kind: resource.Kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}
}

// childMeta passes on a parent's labels and annotations, except those by which deployment tools would claim the child.
func childMeta(parent metav1.Object, resource pintle.Resource, name string) metav1.ObjectMeta {
	inherited := func(from map[string]string) map[string]string {
		kept := map[string]string{}
		for key, value := range from {
			domain, _, _ := strings.Cut(key, "/")
			if !slices.Contains([]string{"kubectl.kubernetes.io", "fluxcd.io", "argocd.argoproj.io", "applyset.kubernetes.io", "pintle.dev", "certs.pintle.dev"}, domain) {
				kept[key] = value
			}
		}
		return kept
	}
	return metav1.ObjectMeta{
		Name: name, Namespace: parent.GetNamespace(), Labels: inherited(parent.GetLabels()), Annotations: inherited(parent.GetAnnotations()),
		OwnerReferences: []metav1.OwnerReference{ownerReference(parent, resource)},
	}
}
