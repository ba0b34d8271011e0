// Command pintle is the cache benchmark's contender for package informer.
package main

import (
	"context"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/bench/cache/fleet"
	"github.com/pintle-dev/pintle/bench/cache/probe"
	"github.com/pintle-dev/pintle/informer"
)

func main() {
	probe.Main(os.Args[1:], func(ctx context.Context, config *rest.Config, resource string) (probe.Cache, error) {
		m, err := informer.New(config, informer.Options{Registerer: prometheus.NewRegistry()})
		if err != nil {
			return nil, err
		}
		if resource == "pods" {
			return start[corev1.Pod](ctx, m, informer.Scope{AllNamespaces: true})
		}
		return start[fleet.Site](ctx, m, informer.Scope{Kind: fleet.SiteKind, AllNamespaces: true})
	})
}

type object[T any] interface {
	*T
	probe.Object
}

type cache[T any, P object[T]] struct{ objects informer.Cache[T] }

func start[T any, P object[T]](ctx context.Context, m *informer.Manager, scope informer.Scope) (probe.Cache, error) {
	objects, err := informer.Acquire[T](m, "bench", scope)
	if err != nil {
		return nil, err
	}
	return cache[T, P]{objects}, objects.Wait(ctx)
}

func (c cache[T, P]) Get(ctx context.Context, namespace, name string) (probe.Object, error) {
	o, err := c.objects.Get(ctx, namespace, name)
	return P(o), err
}

func (c cache[T, P]) List(ctx context.Context, each func(probe.Object)) error {
	objects, err := c.objects.List(ctx, informer.Query{})
	for _, o := range objects {
		each(P(o))
	}
	return err
}
