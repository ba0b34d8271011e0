package pintle

import (
	"context"
	"log/slog"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
)

// Errors of calls that a handler makes. Test for them with errors.Is.
var (
	// ErrNotFound says that an object or a stored key does not exist.
	ErrNotFound = informer.ErrNotFound
	// ErrDryRun refuses a write during a dry run.
	ErrDryRun = env.ErrDryRun
	// ErrNoCluster refuses a call that needs a cluster, under check or an in-process test.
	ErrNoCluster = env.ErrNoCluster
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
		grant := decl.Grant{Rule: *rule.DeepCopy(), Why: "granted by capability " + c.declared.Name, Site: site}
		if len(rule.NonResourceURLs) == 0 {
			grant.Namespaces = c.declared.Namespaces
		}
		app := c.app()
		i := len(app.Grants)
		app.Grants = append(app.Grants, grant)
		app.Finishers = append(app.Finishers, func() { app.Grants[i].Where = c.declared.Placement(true) })
	}
}

// RESTConfig returns the caller's own copy of the configuration of the cluster that a handler
// runs against, for any other client. Given the handler's context, such a client refuses
// to write during a dry run, and after this replica has lost its leadership.
func RESTConfig(ctx context.Context) (*rest.Config, error) { return env.RESTConfig(ctx) }

// Logger returns the app's logger, given a handler's context.
func Logger(ctx context.Context) *slog.Logger { return env.Logger(ctx) }

// AppNamespace returns the namespace that the app is installed in, given a handler's context.
func AppNamespace(ctx context.Context) string {
	if e, err := env.From(ctx); err == nil {
		return e.Namespace
	}
	return ""
}
