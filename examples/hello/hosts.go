package main

import (
	"context"
	"errors"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/pintle-dev/pintle"
)

// uniqueHosts refuses a host that an Ingress in another namespace serves. It reads
// a cache, so two Ingresses that are created in the same instant can both pass.
func uniqueHosts(c *pintle.Capability) {
	byHost := pintle.Reads[networkingv1.Ingress](c, pintle.AllNamespaces()).Index(hostsOf)

	pintle.When[networkingv1.Ingress](c).On(pintle.Create, pintle.Update).
		Validate("unique-hosts", func(ctx context.Context, r *pintle.Request[networkingv1.Ingress]) error {
			var denials []error
			for _, host := range hostsOf(r.Object) {
				others, err := byHost.Lookup(ctx, host)
				if err != nil {
					return err
				}
				for _, other := range others {
					if other.Namespace != r.Namespace {
						denials = append(denials, pintle.Deny("host %q belongs to the namespace %s", host, other.Namespace).Field("spec.rules"))
						break
					}
				}
			}
			return errors.Join(denials...)
		})
}

func hostsOf(ingress *networkingv1.Ingress) []string {
	var hosts []string
	for _, rule := range ingress.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	return hosts
}
