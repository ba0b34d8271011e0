package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/http01"
	"github.com/pintle-dev/pintle/modules/certs/internal/lookup"
)

// router leads the CA's requests to a solver Pod, or to the shared responder.
// That runs on the leader, and a new leader points the routes at itself.
type router struct {
	*module
	services      *pintle.Children[corev1.Service]
	ingresses     *pintle.Children[networkingv1.Ingress]
	editIngresses *pintle.Editor[networkingv1.Ingress]
	routes        *pintle.Children[api.HTTPRoute]             // nil without the Gateway API
	pods          *pintle.Children[corev1.Pod]                // nil with the shared responder
	endpoints     *pintle.Children[discoveryv1.EndpointSlice] // nil without it

	// wanted is signalled by the first challenge, so that an app with none opens no port.
	wanted chan struct{}
}

type answer struct{ token, key string }

// answers holds the shared responder's answer for each Challenge, by its UID.
type answers struct{ sync.Map }

func (all *answers) find(token string) (string, bool) {
	for _, stored := range all.Range {
		if a := stored.(answer); a.token == token {
			return a.key, true
		}
	}
	return "", false
}

func (m *module) newRouter(c *pintle.Capability) *router {
	r := &router{
		module: m, wanted: make(chan struct{}, 1),
		services: pintle.Owns[corev1.Service](c), ingresses: pintle.Owns[networkingv1.Ingress](c),
		editIngresses: pintle.Edits[networkingv1.Ingress](c),
	}
	if m.GatewayAPI {
		r.routes = pintle.Owns[api.HTTPRoute](c)
	}
	if m.HTTP01.SolverImage != "" {
		r.pods = pintle.Owns[corev1.Pod](c, pintle.Replaceable())
		return r
	}
	r.endpoints = pintle.Owns[discoveryv1.EndpointSlice](c)
	c.Go("responder", func(ctx context.Context) error {
		select {
		case <-r.wanted:
			return http01.Serve(ctx, m.HTTP01.Listen, r.answers.find)
		case <-ctx.Done():
			return nil
		}
	})
	return r
}

// address is where other Pods reach the responder: by default, the address from which this one reaches the API server.
func (r *router) address(ctx context.Context) (netip.AddrPort, error) {
	_, port, err := net.SplitHostPort(r.HTTP01.Listen)
	if ip := r.HTTP01.AdvertiseIP; err != nil || ip != "" {
		return netip.ParseAddrPort(net.JoinHostPort(ip, port))
	}
	cluster, err := pintle.RESTConfig(ctx)
	if err != nil {
		return netip.AddrPort{}, err
	}
	server, err := url.Parse(cluster.Host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	conn, err := r.DialTrusted(ctx, "udp", net.JoinHostPort(server.Hostname(), "443")) // sends nothing
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer conn.Close()
	ip, _, _ := net.SplitHostPort(conn.LocalAddr().String())
	if net.ParseIP(ip).IsLoopback() {
		return netip.AddrPort{}, lacking("the responder has only a loopback address: set --certs-http01-advertise-ip")
	}
	return netip.ParseAddrPort(net.JoinHostPort(ip, port))
}

type httpProof struct {
	*router
	objects http01.Objects
	run     *pintle.Run[api.Challenge]
	solver  *api.HTTP01
}

// A token becomes part of a path in other controllers' configuration.
var validToken = regexp.MustCompile(`^[A-Za-z0-9_=-]+$`)

func (r *router) proof(run *pintle.Run[api.Challenge]) (proof, error) {
	solver := run.Object.Spec.Solver.HTTP01
	switch {
	case !validToken.MatchString(run.Object.Spec.Token):
		return nil, lacking("spec.token is not base64url text")
	case solver.Ingress == nil && (solver.GatewayHTTPRoute == nil || r.routes == nil):
		return nil, lacking("spec.solver.http01 needs ingress, or gatewayHTTPRoute and --certs-gateway-api")
	}
	return &httpProof{router: r, objects: http01.Objects{Challenge: run.Object}, run: run, solver: solver}, nil
}

func (p *httpProof) String() string {
	return fmt.Sprintf("the route for %s%s%s", p.objects.Spec.DNSName, http01.Prefix, p.objects.Spec.Token)
}

func (p *httpProof) settle() time.Duration { return p.HTTP01.Settle }

func (p *httpProof) exclusiveName(context.Context) (string, error) { return "", nil }

func (p *httpProof) check(ctx context.Context) error {
	resolver := lookup.Resolver{Servers: p.HTTP01.Nameservers, DialServers: p.DialTrusted, Dial: p.Dial}
	checker := http01.Checker{Port: p.HTTP01.CheckPort, Resolver: resolver}
	return checker.Check(ctx, p.objects.Spec.DNSName, p.objects.Spec.Token, p.objects.Spec.Key)
}

func (p *httpProof) present(ctx context.Context, _ bool) error {
	// One failure must not stop the others, since an Ingress that is refused may be there already, as cert-manager's.
	_, err := p.services.Apply(ctx, p.run, p.objects.Service(p.pods != nil))
	return errors.Join(err, p.backend(ctx), p.route(ctx))
}

func (p *httpProof) backend(ctx context.Context) error {
	if p.pods != nil {
		_, err := p.pods.Apply(ctx, p.run, p.objects.Pod(p.HTTP01.SolverImage))
		return err
	}
	p.answers.Store(p.objects.UID, answer{p.objects.Spec.Token, p.objects.Spec.Key})
	select {
	case p.wanted <- struct{}{}:
	default:
	}
	address, err := p.address(ctx)
	if err == nil {
		_, err = p.endpoints.Apply(ctx, p.run, p.objects.Endpoints(address))
	}
	return err
}

// route falls back to ImplementationSpecific, because some controllers' admission refuses a dot in an Exact path.
func (p *httpProof) route(ctx context.Context) error {
	if p.solver.Ingress == nil {
		if len(p.solver.GatewayHTTPRoute.ParentRefs) == 0 {
			return lacking("the solver's gatewayHTTPRoute has no parentRefs, and the Certificate was not derived from a Gateway")
		}
		_, err := p.routes.Apply(ctx, p.run, p.objects.Route())
		return err
	}
	err := p.ingress(ctx, cmp.Or(p.HTTP01.PathType, networkingv1.PathTypeExact))
	if p.HTTP01.PathType == "" && (apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)) {
		return p.ingress(ctx, networkingv1.PathTypeImplementationSpecific)
	}
	return err
}

func (p *httpProof) ingress(ctx context.Context, pathType networkingv1.PathType) error {
	if name := p.solver.Ingress.Name; name != "" {
		return p.editIngresses.Edit(ctx, p.objects.Namespace, name, func(ingress *networkingv1.Ingress) error {
			p.objects.AddPath(ingress, pathType)
			return nil
		})
	}
	_, err := p.ingresses.Apply(ctx, p.run, p.objects.Ingress(pathType))
	return err
}

// cleanUp undoes what pruning does not.
func (p *httpProof) cleanUp(ctx context.Context) error {
	p.answers.Delete(p.objects.UID)
	if p.solver.Ingress == nil || p.solver.Ingress.Name == "" {
		return nil
	}
	err := p.editIngresses.Edit(ctx, p.objects.Namespace, p.solver.Ingress.Name, func(ingress *networkingv1.Ingress) error {
		p.objects.RemovePath(ingress)
		return nil
	})
	if errors.Is(err, pintle.ErrNotFound) {
		return nil
	}
	return err
}
