package secrets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/controller"
)

func registerRules(c *pintle.Capability, s controller.Settings) {
	rights := pintle.NewAuthorizer(c)
	validator[api.ExternalSecret](c, s, "ExternalSecret", "external-secret").
		Validate("target-rights", targetRights[api.ExternalSecret](s, rights))
	validator[api.ClusterExternalSecret](c, s, "ClusterExternalSecret", "cluster-external-secret").
		Validate("cluster-target-rights", targetRights[api.ClusterExternalSecret](s, rights))
	validator[api.SecretStore](c, s, api.KindStore, "store")
	validator[api.ClusterSecretStore](c, s, api.KindClusterStore, "cluster-store")
	validator[api.PushSecret](c, s, "PushSecret", "push-secret")
	validator[api.Password](c, s, "Password", "password")
	validator[api.SSHKey](c, s, "SSHKey", "ssh-key")
	validator[api.VaultDynamicSecret](c, s, "VaultDynamicSecret", "vault-dynamic-secret")
}

// validator refuses what is invalid. What is only unsupported gets a warning here, and shows in the status.
// So does a spec that an update leaves as it was, or else no finalizer could come off such an object.
func validator[T api.Kind](c *pintle.Capability, s controller.Settings, kind, name string) pintle.Trigger[T] {
	return pintle.When[T](c).IncludeSystemNamespaces().On(pintle.Create, pintle.Update).Validate(name, func(_ context.Context, r *pintle.Request[T]) error {
		o := api.Object(*r.Object)
		o.Kind, o.Namespace = kind, r.Namespace
		var denials []error
		for _, problem := range s.Object(&o) {
			if problem.Unsupported || keepsSpec(r) {
				r.Warn("%s", problem)
			} else {
				denials = append(denials, pintle.Deny("%s", problem.Message).Field(problem.Field))
			}
		}
		return errors.Join(denials...)
	})
}

func keepsSpec[T api.Kind](r *pintle.Request[T]) bool {
	return r.Operation == pintle.Update && bytes.Equal(api.Object(*r.Old()).Spec, api.Object(*r.Object).Spec)
}

// targetRights keeps an author from writing, through the controller, a kind that they may not write themselves.
func targetRights[T api.Kind](s controller.Settings, rights *pintle.Authorizer) func(context.Context, *pintle.Request[T]) error {
	return func(ctx context.Context, r *pintle.Request[T]) error {
		raw, field := api.Object(*r.Object).Spec, "spec.target.manifest"
		if r.Namespace == "" {
			spec, _ := s.ClusterExternal(raw)
			raw, field = spec.Spec, "spec.externalSecretSpec.target.manifest"
		}
		spec, _ := s.External(raw)
		manifest := spec.Target.Manifest
		if manifest == nil || keepsSpec(r) {
			return nil
		}
		i := slices.Index(s.TargetKinds, manifest.GroupVersionKind())
		if i < 0 {
			// Admitted now, it would take effect unreviewed on the day that the kind is allowed.
			return pintle.Deny("%s/%s is not among the target kinds that the operator allows", manifest.APIVersion, manifest.Kind).Field(field)
		}
		verbs := []string{"create", "patch"}
		if spec.Target.CreationPolicy == api.Owner {
			verbs = append(verbs, "delete")
		}
		for _, verb := range verbs {
			wanted := authorizationv1.ResourceAttributes{Namespace: r.Namespace, Verb: verb, Group: s.Targets[i].Group, Resource: s.Targets[i].Plural}
			if allowed, err := rights.Allows(ctx, r.User(), wanted); errors.Is(err, pintle.ErrNoCluster) {
				r.Skip("the author's rights are known only to a cluster")
				return nil
			} else if err != nil {
				return fmt.Errorf("reviewing the author's rights: %w", err)
			} else if !allowed {
				return pintle.Deny("%s may not %s %s", r.User().Username, verb, wanted.Resource).Field(field)
			}
		}
		return nil
	}
}
