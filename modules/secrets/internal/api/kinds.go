package api

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kinds lists those that the module serves.
func Kinds() []string {
	return []string{KindClusterStore, KindStore, "Password", "UUID", "SSHKey", "VaultDynamicSecret", "ClusterExternalSecret", "ExternalSecret", "PushSecret"}
}

// ResourceOf returns the resource of one of External Secrets Operator's kinds.
func ResourceOf(kind string) schema.GroupVersionResource {
	r := schema.GroupVersionResource{Group: GeneratorGroup, Version: "v1alpha1", Resource: strings.ToLower(kind) + "s"}
	switch kind {
	case "ExternalSecret", "ClusterExternalSecret", KindStore, KindClusterStore:
		r.Group, r.Version = Group, "v1"
	case "PushSecret", "ClusterPushSecret":
		r.Group = Group
	}
	return r
}

// IsClusterScoped reports whether a kind has no namespace.
func IsClusterScoped(kind string) bool { return strings.HasPrefix(kind, "Cluster") }
