// Package secrets syncs secrets from outside the cluster, from the manifests of External Secrets Operator.
// It keeps that operator's labels, hashes and status, so either can take over from the other.
//
//	err := secrets.Register(app, secrets.Options{Providers: []provider.Provider{vault.New(vault.Options{})}})
package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/controller"
	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Options are the operator's choices. Every guard is on in the zero value.
type Options struct {
	// Providers are all that stores can use. Only those that are imported are linked.
	Providers []provider.Provider
	// TargetKinds are the namespaced kinds, besides ConfigMap, that target.manifest may name.
	// The app is granted the right to write them everywhere. An empty Plural is guessed.
	TargetKinds []pintle.Resource
	// ControllerClass serves the stores whose spec.controller is this or empty. The default is "default".
	ControllerClass string
	// AmbientCredentials lets namespaced stores use the controller's own identity.
	// Whoever can write a SecretStore can then send that identity to any server.
	AmbientCredentials bool
	// ServiceAccounts is a label selector for the accounts that a namespaced store may act as. By default it may act as any in its namespace.
	ServiceAccounts string
	// AllowedHosts confines providers' calls to hosts that match a pattern, such as "*.amazonaws.com".
	AllowedHosts []string
	// DropTrackingMetadata keeps the labels and annotations of GitOps tools from being copied to targets.
	DropTrackingMetadata bool
	// SyncsPerStore bounds the syncs that use one store at once. The default is 8.
	SyncsPerStore int
	// CallTimeout bounds one call to a provider. The default is 30 seconds.
	CallTimeout time.Duration
	// Dial makes providers' connections. The default refuses link-local addresses.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Register adds the capabilities "secrets" and "secrets-admission" to an app.
func Register(app *pintle.App, options Options) error {
	settings, err := options.settings()
	if err != nil {
		return err
	}
	c := app.Capability("secrets", pintle.Description("Syncs secrets from outside the cluster"))
	registerKinds(c)
	// A capability of its own, so that the Pods that serve admission get no right to Secrets.
	registerRules(app.Capability("secrets-admission", pintle.Description("Refuses external secrets that are not valid")), settings)
	return controller.Register(app, c, settings)
}

func (o Options) settings() (s controller.Settings, err error) {
	rules := &validate.Rules{Providers: map[string]provider.Provider{}, Ambient: o.AmbientCredentials}
	for _, p := range o.Providers {
		if p == nil || rules.Providers[p.Name()] != nil {
			return s, errors.New("a secrets provider is nil, or has the name of another")
		}
		rules.Providers[p.Name()] = p
	}
	var targets []pintle.Resource
	for _, r := range append([]pintle.Resource{{Version: "v1", Kind: "ConfigMap", Plural: "configmaps"}}, o.TargetKinds...) {
		kind := schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
		if r.ClusterScoped || r.Group == "" && r.Kind == "Secret" {
			return s, fmt.Errorf("%s cannot be a target kind: it must be namespaced, and not Secret, which needs no manifest", r.Kind)
		}
		if r.Plural == "" {
			guessed, _ := meta.UnsafeGuessKindToResource(kind)
			r.Plural = guessed.Resource
		}
		if !slices.Contains(rules.TargetKinds, kind) {
			rules.TargetKinds, targets = append(rules.TargetKinds, kind), append(targets, r)
		}
	}
	accounts, err := labels.Parse(o.ServiceAccounts)
	if err != nil {
		return s, fmt.Errorf("the selector of ServiceAccounts %q: %w", o.ServiceAccounts, err)
	}
	for _, pattern := range o.AllowedHosts {
		if _, err := path.Match(pattern, ""); err != nil {
			return s, fmt.Errorf("the allowed host %q: %w", pattern, err)
		}
	}
	if o.SyncsPerStore < 0 || o.SyncsPerStore > 256 || o.CallTimeout < 0 {
		return s, errors.New("the syncs for each store must be from 1 to 256, and the call timeout positive")
	}
	return controller.Settings{
		Settings: stores.Settings{
			Rules: rules, Class: cmp.Or(o.ControllerClass, defaultClass), Accounts: accounts,
			Network: guard.Network{Hosts: o.AllowedHosts, Timeout: o.CallTimeout, Dial: o.Dial},
		},
		Targets: targets, PerStore: cmp.Or(o.SyncsPerStore, defaultSyncsPerStore), DropTracking: o.DropTrackingMetadata,
	}, nil
}
