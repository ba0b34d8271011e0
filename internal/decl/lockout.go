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
	var guards Filter
	if r.HasNamespace() {
		wanted := r.optedIn(in)
		leftOut := slices.DeleteFunc(r.systemNamespaces(in), func(ns string) bool { return slices.Contains(wanted, ns) })
		if len(leftOut) > 0 {
			guards = Filter{{Subject: Namespace, Values: leftOut, Negate: true}}
		}
	}
	if byRequester := r.requesterGuards(in); len(byRequester) > 0 && !slices.Contains(r.Operations, Connect) && r.canBlock() {
		guards = append(guards, byRequester...)
	}
	return guards
}

// canBlock reports whether the rule, or one that shares its webhook entry, does not fail open.
func (r *Rule) canBlock() bool {
	return !r.FailOpen || slices.ContainsFunc(r.Capability.App.Rules, func(other *Rule) bool {
		return other.FailsClosed() && other.Lane() == r.Lane() && other.Resource == r.Resource && other.Subresource == r.Subresource
	})
}

// requesterGuards leaves out, by who asks, the vital writes that no namespace selector can.
func (r *Rule) requesterGuards(in Install) Filter {
	apiServer := Term{Subject: User, Values: []string{"system:apiserver"}, Negate: true}
	switch r.Resource.String() {
	case "nodes", "csinodes.storage.k8s.io":
		return Filter{
			{Subject: Group, Values: []string{"system:nodes"}, Negate: true},
			{Subject: User, Values: []string{"system:serviceaccount:kube-system:node-controller", "system:kube-controller-manager"}, Negate: true},
		}
	case "customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io":
		return Filter{{Subject: Group, Values: []string{"system:serviceaccounts:" + in.Namespace}, Negate: true}, apiServer}
	case "endpoints", "endpointslices.discovery.k8s.io", // those of default/kubernetes are how Pods reach the API server
		"clusterroles.rbac.authorization.k8s.io", "clusterrolebindings.rbac.authorization.k8s.io", "priorityclasses.scheduling.k8s.io",
		"flowschemas.flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
		"ipaddresses.networking.k8s.io", "servicecidrs.networking.k8s.io": // it is not ready until it has written its own
		return Filter{apiServer}
	}
	return nil
}
