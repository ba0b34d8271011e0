package pintle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

func ExampleDeny() {
	spec := corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "migrate", Image: "shop:latest"}},
		Containers:     []corev1.Container{{Name: "web", Image: "shop:1.4"}, {Name: "proxy", Image: "proxy:latest"}},
	}
	var denials []error
	for _, c := range pintle.Containers(&spec) {
		if strings.HasSuffix(c.Image, ":latest") {
			denials = append(denials, pintle.Deny("%s needs a fixed tag", c.Image).Container(c.Name).Field("image"))
		}
	}
	fmt.Println(errors.Join(denials...)) // a validator returns this
	// Output:
	// container "migrate": image: shop:latest needs a fixed tag
	// container "proxy": image: proxy:latest needs a fixed tag
}

func ExampleUpsert() {
	env := []corev1.EnvVar{{Name: "REGION", Value: "eu"}}
	env = pintle.Upsert(env, corev1.EnvVar{Name: "TIER", Value: "web"})
	env = pintle.Upsert(env, corev1.EnvVar{Name: "REGION", Value: "us"})
	for _, v := range env {
		fmt.Println(v.Name, v.Value)
	}
	// Output:
	// REGION us
	// TIER web
}

func ExampleReader_Index() {
	app := pintle.New("shop")
	c := app.Capability("hosts", pintle.AllNamespaces())
	hostsOf := func(i *networkingv1.Ingress) (hosts []string) {
		for _, rule := range i.Spec.Rules {
			hosts = append(hosts, rule.Host)
		}
		return hosts
	}
	byHost := pintle.Reads[networkingv1.Ingress](c).Index(hostsOf)

	pintle.When[networkingv1.Ingress](c).On(pintle.Create, pintle.Update).
		Validate("shared-hosts", func(ctx context.Context, r *pintle.Request[networkingv1.Ingress]) error {
			for _, host := range hostsOf(r.Object) {
				others, err := byHost.Lookup(ctx, host)
				if err != nil {
					return err
				}
				for _, other := range others {
					if other.Namespace != r.Namespace || other.Name != r.Name {
						r.Warn("the Ingress %s/%s also serves %s", other.Namespace, other.Name, host)
					}
				}
			}
			return nil
		})
	app.Main()
}

func ExampleUnique() {
	app := pintle.New("shop")
	pintle.Unique(app.Capability("network"), "external-ips", func(s *corev1.Service) []string { return s.Spec.ExternalIPs })
	app.Main()
}

func ExampleEdits() {
	app := pintle.New("shop")
	c := app.Capability("restarts", pintle.Namespaces("shop"))
	deployments := pintle.Edits[appsv1.Deployment](c)

	pintle.When[corev1.ConfigMap](c).WithName("web").Reconcile("roll", func(ctx context.Context, r *pintle.Run[corev1.ConfigMap]) error {
		return deployments.Edit(ctx, r.Object.Namespace, "web", func(d *appsv1.Deployment) error {
			metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, "example.com/config", r.Object.ResourceVersion)
			return nil
		})
	})
	app.Main()
}

func ExampleNewStore() {
	app := pintle.New("shop")
	c := app.Capability("usage")
	started := pintle.NewStore[int](c, "pods-started")

	pintle.When[corev1.Pod](c).On(pintle.Create).Watch("count", func(ctx context.Context, e *pintle.Event[corev1.Pod]) error {
		if e.Initial {
			return nil
		}
		_, err := started.Update(ctx, e.Object.Namespace, func(n *int) error { *n++; return nil })
		return err
	})
	c.Cron("reset", "@daily", started.Clear, pintle.TimeZone("Europe/Paris"), pintle.Timeout(time.Minute))
	app.Main()
}

func ExampleNewAuthorizer() {
	app := pintle.New("shop")
	c := app.Capability("tls")
	rights := pintle.NewAuthorizer(c)

	pintle.When[networkingv1.Ingress](c).On(pintle.Create, pintle.Update).
		Validate("own-secrets", func(ctx context.Context, r *pintle.Request[networkingv1.Ingress]) error {
			for _, tls := range r.Object.Spec.TLS {
				allowed, err := rights.Allows(ctx, r.User(), authorizationv1.ResourceAttributes{
					Namespace: r.Namespace, Verb: "get", Resource: "secrets", Name: tls.SecretName,
				})
				if err != nil {
					return err
				} else if !allowed {
					return pintle.Deny("you may not read the Secret %q", tls.SecretName).Field("spec.tls")
				}
			}
			return nil
		})
	app.Main()
}

func ExampleApp_Setup() {
	app := pintle.New("shop")
	namespaces := app.Flags().StringSlice("namespaces", []string{"shop"}, "where Pods get no token")

	app.Setup(func() error {
		c := app.Capability("hardening", pintle.Namespaces(*namespaces...))
		pintle.When[corev1.Pod](c).On(pintle.Create).Mutate("no-token", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			r.Object.Spec.AutomountServiceAccountToken = new(false)
			return nil
		})
		return nil
	})
	app.Main()
}
