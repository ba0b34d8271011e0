package decl

import (
	"slices"

	"github.com/pintle-dev/pintle/internal/kinds"
)

// Workloads are the built-in kinds that hold a Pod template. An owner comes before what it makes.
var Workloads = []kinds.Resource{
	{Group: "apps", Version: "v1", Kind: "Deployment", Plural: "deployments"},
	{Group: "apps", Version: "v1", Kind: "ReplicaSet", Plural: "replicasets"},
	{Group: "apps", Version: "v1", Kind: "StatefulSet", Plural: "statefulsets"},
	{Group: "apps", Version: "v1", Kind: "DaemonSet", Plural: "daemonsets"},
	{Group: "batch", Version: "v1", Kind: "CronJob", Plural: "cronjobs"},
	{Group: "batch", Version: "v1", Kind: "Job", Plural: "jobs"},
	{Version: "v1", Kind: "ReplicationController", Plural: "replicationcontrollers"},
	{Version: "v1", Kind: "PodTemplate", Plural: "podtemplates"},
}

// PreviewWorkloads adds the capability's Preview rules, unless it has them.
func (c *Capability) PreviewWorkloads(site Site) {
	if slices.ContainsFunc(c.App.Rules, func(r *Rule) bool { return r.Preview && r.Capability == c }) {
		return
	}
	id := c.HandlerID(site, "workloads")
	for _, resource := range Workloads {
		c.App.Rules = append(c.App.Rules, &Rule{
			Binding: Binding{Target: Target{Resource: resource, Type: Unstructured}, Capability: c},
			ID:      id, Site: site, Phase: Validate, Operations: []Operation{Create, Update}, Mode: Warn, FailOpen: true, Preview: true,
		})
	}
}
