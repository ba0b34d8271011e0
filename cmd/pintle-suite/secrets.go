package main

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
	"github.com/pintle-dev/pintle/modules/secrets/provider/aws"
	"github.com/pintle-dev/pintle/modules/secrets/provider/fake"
	"github.com/pintle-dev/pintle/modules/secrets/provider/kubernetes"
	"github.com/pintle-dev/pintle/modules/secrets/provider/vault"
	"github.com/pintle-dev/pintle/modules/secrets/provider/webhook"
)

func externalSecrets(app *pintle.App) func() error {
	o := secrets.Options{Providers: []provider.Provider{vault.New(), aws.New(aws.Endpoints{}), kubernetes.New(), webhook.New(), fake.New()}}
	flags := app.Flags()
	kinds := flags.StringSlice("secrets-target-kind", nil, "a kind that target.manifest may name, besides ConfigMap, as APIVERSION/KIND or APIVERSION/KIND=PLURAL")
	flags.StringVar(&o.ControllerClass, "secrets-controller-class", "default", "serve the stores whose spec.controller is this or empty")
	flags.BoolVar(&o.AmbientCredentials, "secrets-ambient-credentials", false, "let namespaced stores use the controller's own identity")
	flags.StringVar(&o.ServiceAccounts, "secrets-service-accounts", "", "a label selector for the ServiceAccounts that a namespaced store may act as")
	flags.StringSliceVar(&o.AllowedHosts, "secrets-allowed-host", nil, "confine providers' calls to hosts that match a pattern, such as *.amazonaws.com")
	flags.BoolVar(&o.DropTrackingMetadata, "secrets-drop-tracking-metadata", false, "do not copy the labels and annotations of GitOps tools to targets")
	flags.IntVar(&o.SyncsPerStore, "secrets-syncs-per-store", 8, "how many syncs may use one store at once")
	flags.DurationVar(&o.CallTimeout, "secrets-call-timeout", 30*time.Second, "the limit on one call to a provider")
	options := func() (secrets.Options, error) {
		parsed := o
		for _, text := range *kinds {
			name, plural, _ := strings.Cut(text, "=")
			slash := strings.LastIndex(name, "/")
			version, err := schema.ParseGroupVersion(name[:max(slash, 0)])
			if err != nil || version.Version == "" || slash == len(name)-1 {
				return parsed, fmt.Errorf("--secrets-target-kind: %q is not of the form example.com/v1/Widget", text)
			}
			parsed.TargetKinds = append(parsed.TargetKinds, pintle.Resource{Group: version.Group, Version: version.Version, Kind: name[slash+1:], Plural: plural})
		}
		return parsed, nil
	}
	app.AddCommand(secrets.Command(options))
	return func() error {
		parsed, err := options()
		if err != nil {
			return err
		}
		return secrets.Register(app, parsed)
	}
}
