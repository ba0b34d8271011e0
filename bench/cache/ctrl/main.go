// Command ctrl is the cache benchmark's contender for controller-runtime.
package main

import (
	"context"
	"errors"
	"flag"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/pintle-dev/pintle/bench/cache/fleet"
	"github.com/pintle-dev/pintle/bench/cache/probe"
)

func main() {
	strip := flag.Bool("strip", false, "drop managedFields")
	flag.Parse()
	log.SetLogger(logr.Discard())
	probe.Main(flag.Args(), func(ctx context.Context, config *rest.Config, resource string) (probe.Cache, error) {
		options := cache.Options{Scheme: runtime.NewScheme()}
		fleet.AddToScheme(options.Scheme)
		if err := corev1.AddToScheme(options.Scheme); err != nil {
			return nil, err
		}
		if *strip {
			options.DefaultTransform = cache.TransformStripManagedFields()
		}
		informers, err := cache.New(config, options)
		if err != nil {
			return nil, err
		}
		r := reader{informers, resource == "pods"}
		if _, err := informers.GetInformer(ctx, r.object()); err != nil {
			return nil, err
		}
		go func() { _ = informers.Start(ctx) }()
		if !informers.WaitForCacheSync(ctx) {
			return nil, errors.New("the cache did not sync")
		}
		return r, nil
	})
}

type reader struct {
	cache cache.Cache
	pods  bool
}

func (r reader) object() client.Object {
	if r.pods {
		return new(corev1.Pod)
	}
	return new(fleet.Site)
}

func (r reader) Get(ctx context.Context, namespace, name string) (probe.Object, error) {
	o := r.object()
	return o, r.cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, o)
}

func (r reader) List(ctx context.Context, each func(probe.Object)) error {
	var list client.ObjectList = new(fleet.SiteList)
	if r.pods {
		list = new(corev1.PodList)
	}
	if err := r.cache.List(ctx, list); err != nil {
		return err
	}
	return meta.EachListItem(list, func(o runtime.Object) error {
		each(o.(probe.Object))
		return nil
	})
}
