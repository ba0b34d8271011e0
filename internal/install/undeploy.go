package install

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/revision"
	"github.com/pintle-dev/pintle/internal/serving"
)

// RemovalOptions say how much to remove.
type RemovalOptions struct {
	Timeout time.Duration
	// Force removes what belongs to a Helm release too.
	Force bool
	// CRDs removes the CRDs that the app created, and with them every object of those kinds.
	CRDs bool
	// Data removes the store, and the namespace if the app created it.
	Data bool
}

// Removal is a plan to take one revision off a cluster.
type Removal struct {
	// Changes stand in the order in which they are made.
	Changes []Change

	*cluster
	id      revision.ID
	options RemovalOptions
}

// PrepareRemoval finds what a revision installed, by any means. It changes nothing.
func PrepareRemoval(ctx context.Context, config *rest.Config, plan serving.Plan, options RemovalOptions) (*Removal, error) {
	c, err := connect(ctx, config)
	if err != nil {
		return nil, err
	}
	r := &Removal{cluster: c, id: plan.ID, options: options}
	components, err := c.components(ctx, r.id)
	if err == nil && !options.Force {
		err = refuseHelm(components)
	}
	if err != nil {
		return nil, err
	}
	namespace := plan.Trust.Namespace
	if i := slices.IndexFunc(components, func(o object) bool { return o.GetKind() == kindDeployment }); i >= 0 && components[i].GetNamespace() != namespace {
		return nil, fmt.Errorf("%s is installed in the namespace %s: pass --app-namespace %[2]s", r.id.Name(), components[i].GetNamespace())
	}
	alone, err := r.alone(ctx)
	if err != nil {
		return nil, err
	}

	// add takes the result of a look-up. What holds data goes only on request.
	add := func(remove bool, otherwise string) func([]object, error) {
		return func(found []object, lookUpErr error) {
			if err == nil {
				err = lookUpErr
			}
			if remove {
				r.Changes = append(r.Changes, deletions(found)...)
				return
			}
			for _, o := range found {
				r.Changes = append(r.Changes, Change{Action: Keep, Why: otherwise, live: o})
			}
		}
	}
	remove, own, app := add(true, ""), r.id.Labels(), labels.Set{decl.AppLabel: r.id.App}
	for _, name := range slices.Compact([]string{r.id.App, r.id.Configuration()}) {
		remove(c.ours(ctx, own, "", name, webhookKinds...))
	}
	// CRDs go while the controllers still run, so that finalizers are served.
	add(options.CRDs, "--delete-crds removes it and all its objects")(c.list(ctx, kindCRD, "", app.String()))
	remove(components, nil)
	remove(c.ours(ctx, own, namespace, PullSecret(r.id), kindSecret))
	remove(c.ours(ctx, own, namespace, plan.Trust.Secret, kindSecret, kindLease))
	if options.Data {
		remove(c.list(ctx, kindSecret, namespace, storeLabel+"="+r.id.App))
	}
	if alone {
		add(options.Data, "it holds the stored data, which --delete-data removes")(c.ours(ctx, app, "", namespace, kindNamespace))
	}
	return r, err
}

// storeLabel marks the Secrets of an app's store.
const storeLabel = "store.pintle.dev/app"

// alone reports whether no other revision is installed, and refuses to remove what they share if one is.
func (r *Removal) alone(ctx context.Context) (bool, error) {
	others, err := r.list(ctx, kindDeployment, "", fmt.Sprintf("%s=%s,%s,%[3]s!=%s", decl.AppLabel, r.id.App, revision.Label, r.id.Revision))
	if err == nil && len(others) > 0 && (r.options.CRDs || r.options.Data) {
		err = fmt.Errorf("revision %s still uses the CRDs and the stored data: undeploy it first", others[0].GetLabels()[revision.Label])
	}
	return len(others) == 0, err
}

// Run removes the webhook configurations, and only then the rest.
func (r *Removal) Run(ctx context.Context) error {
	if err := revision.Withdraw(ctx, r.config, r.id); err != nil {
		return err
	}
	var rest []object
	for _, c := range r.Changes {
		if c.Action == Delete && !isWebhook(c.live.GetKind()) {
			rest = append(rest, c.live)
		}
	}
	return r.removeInOrder(ctx, rest, r.options.Timeout)
}
