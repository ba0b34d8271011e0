package cache

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/bench/cache/fleet"
	"github.com/pintle-dev/pintle/bench/cache/probe"
)

// A population is the objects of one kind, as the API server last returned them.
type population struct {
	client   rest.Interface
	resource string
	objects  []probe.Object
	// spare is created and deleted to tell when a relist is over.
	spare  probe.Object
	passes int
}

func clientFor(config *rest.Config, resource string) (rest.Interface, error) {
	scheme := runtime.NewScheme()
	fleet.AddToScheme(scheme)
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf
	if resource == "sites" {
		config.APIPath, config.GroupVersion, config.ContentType = "/apis", new(fleet.SiteKind.GroupVersion()), runtime.ContentTypeJSON
	}
	config.WarningHandler = rest.NoWarnings{}
	return rest.RESTClientFor(config)
}

// prepare creates what the fleet depends on.
func prepare(ctx context.Context, config *rest.Config, workloads int) error {
	core, err := clientFor(config, "pods")
	if err != nil {
		return err
	}
	for n := range workloads {
		w := fleet.Nth(n)
		if n < fleet.Namespaces {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
			if err := core.Post().Resource("namespaces").Body(namespace).Do(ctx).Error(); err != nil {
				return err
			}
		}
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: w.Name}}
		if err := core.Post().Namespace(w.Namespace).Resource("serviceaccounts").Body(account).Do(ctx).Error(); err != nil {
			return err
		}
	}
	err = core.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(fleet.SiteCRD)).Do(ctx).Error()
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		return core.Get().AbsPath("/apis", fleet.SiteKind.GroupVersion().String(), "sites").Do(ctx).Error() == nil, nil
	})
}

func populate(ctx context.Context, config *rest.Config, resource string, opts Options) (*population, error) {
	client, err := clientFor(config, resource)
	if err != nil {
		return nil, err
	}
	p := &population{client: client, resource: resource}
	for n := range opts.Workloads {
		if resource == "sites" {
			for _, site := range fleet.Nth(n).Sites(opts.Replicas) {
				p.objects = append(p.objects, site)
			}
			continue
		}
		pods, err := fleet.Nth(n).Pods(opts.Replicas)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			p.objects = append(p.objects, pod)
		}
	}
	p.spare = p.objects[0].DeepCopyObject().(probe.Object)
	p.spare.SetName("spare")
	p.spare.SetFinalizers(nil)
	if err := p.rewrite(ctx, func(o probe.Object, _ int) *rest.Request { return p.post(o) }); err != nil {
		return nil, err
	}
	return p, p.updateStatus(ctx)
}

func (p *population) post(o probe.Object) *rest.Request {
	return p.client.Post().Namespace(o.GetNamespace()).Resource(p.resource).Param("fieldManager", "kube-controller-manager").Body(o)
}

// rewrite sends a request for each object, and keeps the answers.
func (p *population) rewrite(ctx context.Context, request func(o probe.Object, i int) *rest.Request) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, o := range p.objects {
		group.Go(func() error {
			written, err := request(o, i).Do(ctx).Get()
			if err != nil {
				return fmt.Errorf("writing %s %s: %w", p.resource, o.GetName(), err)
			}
			p.objects[i] = written.(probe.Object)
			p.objects[i].SetManagedFields(nil) // an update without them keeps the server's
			return nil
		})
	}
	return group.Wait()
}

// updateStatus gives every object a new status.
func (p *population) updateStatus(ctx context.Context) error {
	p.passes++
	return p.rewrite(ctx, func(o probe.Object, i int) *rest.Request {
		switch seed := p.passes*len(p.objects) + i; o := o.(type) {
		case *corev1.Pod:
			fleet.SetPodStatus(o, seed)
		case *fleet.Site:
			fleet.SetSiteStatus(o, seed)
		}
		return p.client.Put().Namespace(o.GetNamespace()).Resource(p.resource).Name(o.GetName()).
			SubResource("status").Param("fieldManager", "kubelet").Body(o)
	})
}

func (p *population) createSpare(ctx context.Context) (probe.Command, error) {
	created, err := p.post(p.spare).Do(ctx).Get()
	if err != nil {
		return probe.Command{}, err
	}
	return awaitCommand(created.(probe.Object)), nil
}

func (p *population) deleteSpare(ctx context.Context) error {
	return p.client.Delete().Namespace(p.spare.GetNamespace()).Resource(p.resource).Name(p.spare.GetName()).
		Param("gracePeriodSeconds", "0").Do(ctx).Error()
}

// awaitNewest is the command after which a cache has seen every write.
func (p *population) awaitNewest() probe.Command {
	newest, highest := p.objects[0], uint64(0)
	for _, o := range p.objects {
		if version, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64); version > highest {
			newest, highest = o, version
		}
	}
	return awaitCommand(newest)
}

func awaitCommand(o probe.Object) probe.Command {
	return probe.Command{Step: "await", Namespace: o.GetNamespace(), Name: o.GetName(), Version: o.GetResourceVersion()}
}

func (p *population) digest() probe.Digest {
	var d probe.Digest
	for _, o := range p.objects {
		d.Add(o)
	}
	return d
}
