package decl

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// neededToStart lists what must be writable, in the system namespaces, for a stopped app to come back.
var neededToStart = sets.New(
	"pods", "replicasets.apps", "deployments.apps", "daemonsets.apps", "secrets", "configmaps", "serviceaccounts",
	"services", "endpoints", "endpointslices.discovery.k8s.io", "leases.coordination.k8s.io", "namespaces",
	"roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io",
)

func (r *Rule) systemNamespaces(in Install) []string {
	system := []string{"kube-system", in.Namespace}
	if r.Resource.String() == "leases.coordination.k8s.io" {
		system = append(system, "kube-node-lease")
	}
	return system
}

// optedIn returns the system namespaces that the rule asks for, by name or all at once.
func (r *Rule) optedIn(in Install) []string {
	named, _ := r.Filter.Only(Namespace)
	return slices.DeleteFunc(r.systemNamespaces(in), func(ns string) bool { return !r.IncludeSystem && !slices.Contains(named, ns) })
}

// lockoutGuards returns the terms that keep a stopped app from blocking its own start.
func (r *Rule) lockoutGuards(in Install) Filter {
	if r.HasNamespace() {
		wanted := r.optedIn(in)
		leftOut := slices.DeleteFunc(r.systemNamespaces(in), func(ns string) bool { return slices.Contains(wanted, ns) })
		if len(leftOut) == 0 {
			return nil
		}
		return Filter{{Subject: Namespace, Values: leftOut, Negate: true}}
	}
	// No selector exempts a cluster-scoped kind, so these go by who asks.
	if r.FailOpen || slices.Contains(r.Operations, Connect) {
		return nil
	}
	switch r.Resource.String() {
	case "nodes", "csinodes.storage.k8s.io":
		return Filter{
			{Subject: Group, Values: []string{"system:nodes"}, Negate: true},
			{Subject: User, Values: []string{"system:serviceaccount:kube-system:node-controller", "system:kube-controller-manager"}, Negate: true},
		}
	case "customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io":
		return Filter{{Subject: Group, Values: []string{"system:serviceaccounts:" + in.Namespace}, Negate: true}}
	}
	return nil
}
