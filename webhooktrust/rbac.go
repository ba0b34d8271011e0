package webhooktrust

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Rules returns the least RBAC that a [Manager] with these options needs: rules
// for a Role in Namespace, and rules for a ClusterRole.
func (o Options) Rules() (namespaced, cluster []rbacv1.PolicyRule) {
	o = o.withDefaults()
	if !o.needsCluster() {
		return nil, nil
	}
	namespaced = []rbacv1.PolicyRule{rule("", "events", nil, "create")}
	switch {
	case o.CertSecret != "":
		namespaced = append(namespaced, rule("", "secrets", []string{o.CertSecret}, "get", "list", "watch"))
	case !o.supplied():
		// Both are created by server-side apply, which unlike POST can be granted by name.
		namespaced = append(namespaced,
			rule("", "secrets", []string{o.Secret}, "create", "get", "list", "patch", "watch"),
			rule("coordination.k8s.io", "leases", []string{o.Secret}, "create", "patch"))
	}
	for _, kind := range []Kind{Mutating, Validating, Conversion, APIService} {
		var names []string
		for _, t := range o.Targets {
			if t.Kind == kind {
				names = append(names, t.Name)
			}
		}
		if len(names) == 0 {
			continue
		}
		if slices.Contains(names, "") {
			names = nil
		}
		r := kind.resource()
		cluster = append(cluster, rule(r.Group, r.Resource, names, "get", "list", "patch", "watch"))
	}
	return namespaced, cluster
}

func rule(group, resource string, names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names, Verbs: verbs}
}
