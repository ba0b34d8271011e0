package pintle

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/pintle-dev/pintle/internal/decl"
)

// Grant adds rights for a client made from [RESTConfig]. They hold in the
// capability's namespaces, or cluster-wide if it has none. Wildcards are refused.
// If all of the capability runs on the leader, a split install keeps them from its admission Pods.
func (c *Capability) Grant(rules ...rbacv1.PolicyRule) {
	site := decl.Caller()
	for _, rule := range rules {
		switch {
		case slices.Contains(slices.Concat(rule.Verbs, rule.APIGroups, rule.Resources), "*"):
			c.app().Refuse(site, "a granted rule may not have a wildcard: list its verbs, groups and resources")
		case len(rule.Verbs) == 0 || len(rule.NonResourceURLs) == 0 && (len(rule.Resources) == 0 || len(rule.APIGroups) == 0):
			c.app().Refuse(site, `a granted rule needs Verbs, Resources and APIGroups ("" is the core group)`)
		}
		c.grant(site, *rule.DeepCopy(), "granted by capability "+c.declared.Name)
	}
}

func (c *Capability) grant(site decl.Site, rule rbacv1.PolicyRule, why string) {
	grant := decl.Grant{Rule: rule, Why: why, Site: site}
	if len(rule.NonResourceURLs) == 0 {
		grant.Namespaces = c.declared.Namespaces
	}
	app := c.app()
	i := len(app.Grants)
	app.Grants = append(app.Grants, grant)
	app.Finishers = append(app.Finishers, func() { app.Grants[i].Where = c.declared.Placement(true) })
}
