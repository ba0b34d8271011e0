package main

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/pintletest"
)

func TestSamplesSync(t *testing.T) {
	cluster := pintletest.Start(t, newApp())
	cluster.ApplyFiles(t, "samples")

	pintletest.WaitFor(t, cluster, "shop", "database", func(s *corev1.Secret) bool {
		return string(s.Data["url"]) == "postgres://shop:example-only@db.shop/orders"
	})
	pintletest.WaitFor(t, cluster, "shop", "settings", func(c *corev1.ConfigMap) bool { return c.Data["host"] == "db.shop" })
	pintletest.WaitFor(t, cluster, "shop", "session-key", func(s *corev1.Secret) bool { return len(s.Data["password"]) == 32 })
}
