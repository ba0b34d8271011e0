package main

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/pintletest"
)

func TestLatestIsRefused(t *testing.T) {
	web := &WebApp{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	web.Spec.Image = "server:latest"
	if r := pintletest.Admit(t, newApp(), web); !r.DeniedBy("webapps/pinned-image") {
		t.Errorf("got %+v", r)
	}
}

func TestSamplesConverge(t *testing.T) {
	cluster := pintletest.Start(t, newApp())
	cluster.ApplyFiles(t, "samples")

	pintletest.WaitForCondition[WebApp](t, cluster, "shop", "storefront", "Ready")
	pintletest.WaitFor(t, cluster, "shop", "storefront", func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 2 })
	pintletest.WaitFor(t, cluster, "shop", "storefront", func(c *corev1.ConfigMap) bool { return c.Data["index.html"] == "<h1>Welcome</h1>" })
	pintletest.WaitFor[corev1.Service](t, cluster, "shop", "storefront", nil)

	pintletest.WaitForCondition[WebApp](t, cluster, "blog", "journal", "Reconciling")
	if err := cluster.Apply(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "blog", Name: "journal"}}); err != nil {
		t.Fatal(err)
	}
	pintletest.WaitForCondition[WebApp](t, cluster, "blog", "journal", "Ready")
}
