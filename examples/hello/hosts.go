package main

import (
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/pintle-dev/pintle"
)

// uniqueHosts refuses a host that an Ingress in another namespace serves.
func uniqueHosts(c *pintle.Capability) {
	pintle.Unique(c, "unique-hosts", hostsOf, pintle.SharedInNamespace())
}

func hostsOf(ingress *networkingv1.Ingress) []string {
	var hosts []string
	for _, rule := range ingress.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	return hosts
}
