package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/miekg/dns"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/lookup"
)

const providerTimeout = time.Minute

type dnsProof struct {
	provider dns01.Provider
	solver   dns01.Solver
	env      dns01.Env
	resolver lookup.Resolver
	follow   bool
	// asked is the name that the CA looks up. The record may be at the end of its CNAMEs.
	asked  string
	record dns01.Record
}

// newDNSProof needs no issuer, which may be gone by the time of the clean-up.
func (m *module) newDNSProof(ctx context.Context, challenge *api.Challenge) (proof, error) {
	spec, names := challenge.Spec.Solver.DNS01, challenge.Spec.Solver.DNS01.Providers()
	if len(names) != 1 {
		return nil, lacking("spec.solver must have http01, or dns01 with one provider")
	}
	provider, known := m.Provider(names[0])
	if !known {
		return nil, lacking("spec.solver.dns01.%s is not supported", names[0])
	}
	solver, err := provider.Parse(spec[names[0]])
	if err != nil {
		return nil, lacking("spec.solver.dns01.%s: %v", names[0], err)
	}
	name := dns.CanonicalName("_acme-challenge." + challenge.Spec.DNSName)
	p := &dnsProof{
		provider: provider, solver: solver, resolver: m.Resolver, asked: name,
		record: dns01.Record{Name: name, Value: challenge.Spec.Key, Domain: challenge.Spec.DNSName, UID: string(challenge.UID)},
		env:    dns01.Env{Namespace: challenge.Namespace, Dial: m.Dial, HTTP: m.http},
	}
	strategy, _ := spec.CNAMEStrategy() // checked on the issuer
	p.follow = strategy == "Follow"
	if servers, _ := spec.Nameservers(); len(servers) > 0 {
		p.resolver.Servers, p.resolver.DialServers = servers, m.Dial
	}
	p.env.Zone = p.resolver.Zone
	if challenge.Spec.IssuerRef.Kind == api.ClusterIssuerKind && !m.Confined() {
		p.env.Namespace, p.env.Ambient = m.ClusterResourceNamespace, m.AmbientCredentials
	}
	p.env.Secret = func(ctx context.Context, ref dns01.SecretRef) ([]byte, error) {
		return m.secretValue(ctx, p.env.Namespace, api.SecretKeyRef(ref))
	}
	p.env.Cluster, err = pintle.RESTConfig(ctx)
	return p, err
}

func (p *dnsProof) String() string {
	return fmt.Sprintf("the TXT record %s with the value %q", p.record.Name, p.record.Value)
}

func (p *dnsProof) settle() time.Duration { return p.provider.Settle }

func (p *dnsProof) check(ctx context.Context) error {
	return p.resolver.Check(ctx, p.asked, p.record.Value)
}

func (p *dnsProof) present(ctx context.Context, fresh bool) error {
	if !fresh {
		return nil
	}
	return p.edit(ctx, p.solver.Present)
}

func (p *dnsProof) cleanUp(ctx context.Context) error { return p.edit(ctx, p.solver.CleanUp) }

func (p *dnsProof) exclusiveName(ctx context.Context) (string, error) {
	if !p.provider.OneValue {
		return "", nil
	}
	err := p.locate(ctx)
	return p.record.Name, err
}

// locate finds where the record goes, once for each run.
func (p *dnsProof) locate(ctx context.Context) error {
	if !p.follow {
		return nil
	}
	name, err := p.resolver.Follow(ctx, p.asked)
	if err == nil {
		p.record.Name, p.follow = name, false
	}
	return err
}

func (p *dnsProof) edit(ctx context.Context, call func(context.Context, dns01.Env, dns01.Record) error) error {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	err := p.locate(ctx)
	if err == nil && !p.provider.FindsZone {
		p.record.Zone, err = p.resolver.Zone(ctx, p.record.Name)
	}
	if err != nil {
		return err
	}
	return call(ctx, p.env, p.record)
}
