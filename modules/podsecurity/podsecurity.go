// Package podsecurity enforces the Pod Security Standards with Kubernetes' own checks.
// Each check is a rule, such as "podsecurity/hostNamespaces", and reports each container
// by itself, so that modes and exemptions can be as narrow as one check on one container.
package podsecurity

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/pintle-dev/pintle"
)

// Level is one of the three standards.
type Level string

// The levels.
const (
	Privileged Level = "privileged"
	Baseline   Level = "baseline"
	Restricted Level = "restricted"
)

// Options hold for namespaces whose labels do not say otherwise.
type Options struct {
	// Level defaults to Baseline.
	Level Level
	// Version is "latest", which is the default, or a Kubernetes version such as "v1.34".
	Version string
	// Defaults adds the mutator "podsecurity/defaults". At the restricted level, it
	// gives each field that a new Pod leaves unset the value that the level demands.
	Defaults bool
}

// Register adds the capability "podsecurity" to an app.
func Register(app *pintle.App, options Options) error {
	var fallback standard
	var err error
	if fallback.Level, err = api.ParseLevel(string(cmp.Or(options.Level, Baseline))); err != nil {
		return fmt.Errorf("the Pod Security level %q %w", options.Level, err)
	}
	if fallback.Version, err = api.ParseVersion(cmp.Or(options.Version, api.VersionLatest)); err != nil {
		return fmt.Errorf("the Pod Security version %q %w", options.Version, err)
	}

	c := app.Capability("podsecurity", pintle.Description("The Pod Security Standards"))
	pods := pintle.When[corev1.Pod](c)
	if options.Defaults {
		pods.On(pintle.Create).Mutate("defaults", func(ctx context.Context, r *pintle.Request[corev1.Pod]) error {
			if fallback.Level == api.LevelRestricted {
				fillDefaults(&r.Object.Spec)
			}
			return nil
		})
	}
	all := policy.DefaultChecks()
	for _, upstream := range all {
		check := newCheck(upstream, all)
		// A new image in a privileged Pod is a new use of the privilege, so old violations are no excuse.
		pods.On(pintle.Create, pintle.Update).Validate(string(upstream.ID), func(ctx context.Context, r *pintle.Request[corev1.Pod]) error {
			run := check.at(fallback)
			if run == nil || r.Operation == pintle.Update && !runsNewCode(r.Object, r.Old()) {
				return nil
			}
			return denials(run, r.Object)
		}, pintle.StrictUpdates())
	}
	return nil
}

// runsNewCode reports whether an update adds a container or changes an image. Kubernetes judges no other.
func runsNewCode(pod, old *corev1.Pod) bool {
	return !slices.EqualFunc(pintle.Containers(&pod.Spec), pintle.Containers(&old.Spec), func(a, b *corev1.Container) bool {
		return a.Name == b.Name && a.Image == b.Image
	})
}
