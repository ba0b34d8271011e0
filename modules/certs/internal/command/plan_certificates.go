package command

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

func (p *plan) surveyCertificates(ctx context.Context, namespace string, all []*api.Certificate) error {
	found, err := list[api.CertificateRequest](ctx, p.cluster, requests, namespace, nil)
	if err != nil {
		return err
	}
	byOwner, bySecret := map[[2]string][]*api.CertificateRequest{}, map[[2]string][]*api.Certificate{}
	for _, request := range found {
		if owner := metav1.GetControllerOfNoCopy(request); owner != nil {
			key := [2]string{request.Namespace, string(owner.UID)}
			byOwner[key] = append(byOwner[key], request)
		}
	}
	for _, c := range all {
		key := [2]string{c.Namespace, c.Spec.SecretName}
		bySecret[key] = append(bySecret[key], c)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, c := range all {
		group.Go(func() error {
			secret, err := get[corev1.Secret](ctx, p.cluster, secrets, c.Namespace, c.Spec.SecretName)
			if err != nil {
				return err
			}
			facts := decide.Facts{Certificate: c, Secret: secret, Requests: byOwner[[2]string{c.Namespace, string(c.UID)}]}
			action, detail := p.judge(ctx, facts, decide.Owner(bySecret[[2]string{c.Namespace, c.Spec.SecretName}], secret))
			p.add(action, "Certificate", c, "%s", detail)
			return nil
		})
	}
	return group.Wait()
}

func (p *plan) judge(ctx context.Context, f decide.Facts, owner *api.Certificate) (action, detail string) {
	c := f.Certificate
	if problem := validate.Certificate(&c.Spec).Problem(); problem != "" {
		return unsupported, problem
	}
	if problem := p.cannotSign(c); problem != "" {
		return unsupported, problem
	}
	if owner != c {
		return note, fmt.Sprintf("its Secret belongs to Certificate %q", owner.Name)
	}
	verdict := f.Inspect()
	why := verdict.Message
	if why == "" && c.Spec.Renewal.Policy != "Disabled" && time.Now().After(decide.Renewal(&c.Spec, verdict.Pair.Chain[0], c.Status.ACME)) {
		why = "it is due for renewal"
	}
	switch retry := f.RetryAt(p.RetryFailedAfter); {
	case f.Stored(verdict):
		return keep, ""
	case c.Status.Conditions.True(api.Issuing) && f.Next() != nil:
		return note, "an issuance is under way, and would be carried on"
	case why != "" && time.Now().Before(retry) && !c.Status.Conditions.True(api.Issuing):
		return issue, why + "; after its last failure, not before " + when(api.Stamp(retry))
	case why != "":
		return issue, why
	case c.Status.Conditions.True(api.Issuing):
		return issue, "a renewal was asked for"
	}

	material, err := target.Held(c, f.Secret, verdict.Pair)
	var content target.Content
	if err == nil {
		content, err = target.Render(c, material, f.Secret, func(ref api.SecretKeyRef) ([]byte, error) {
			secret, err := get[corev1.Secret](ctx, p.cluster, secrets, c.Namespace, ref.Name)
			if secret == nil || len(secret.Data[ref.Key]) == 0 {
				return nil, fmt.Errorf("the value %q of Secret %q cannot be read", ref.Key, ref.Name)
			}
			return secret.Data[ref.Key], err
		})
	}
	if err != nil {
		return note, err.Error()
	}
	if changed := content.WriteTo(f.Secret, target.WrittenIn(f.Secret)); len(changed) > 0 {
		return update, "its Secret would keep the certificate, and change in " + strings.Join(changed, ", ")
	}
	if c.Spec.IssuerRef.External() && p.Approve && !slices.ContainsFunc(p.ApproveSigners, func(s string) bool { return strings.Contains(s, "."+c.Spec.IssuerRef.Group+"/") }) {
		return note, fmt.Sprintf("approving its renewals by %s needs --certs-approve-signers", c.Spec.IssuerRef)
	}
	return keep, ""
}

// cannotSign says why a Certificate's issuer, or the solver that one of its names selects, is unsupported.
func (p *plan) cannotSign(c *api.Certificate) string {
	ref, namespace := c.Spec.IssuerRef, c.Namespace
	if ref.External() {
		return ""
	}
	if ref.Kind == api.ClusterIssuerKind {
		if namespace = ""; p.Confined() {
			return "ClusterIssuers are not supported with --certs-namespaces"
		}
	}
	issuer := p.issuers[[2]string{namespace, ref.Name}]
	if issuer == nil {
		return ""
	}
	if problem := validate.Signer(&issuer.Spec).Problem(); problem != "" {
		return fmt.Sprintf("%s cannot be used: %s", ref, problem)
	}
	if issuer.Spec.ACME == nil {
		return ""
	}
	for _, name := range slices.Concat(c.Spec.DNSNames, c.Spec.IPAddresses) {
		// What CAs offer as a rule, since none is asked.
		var a api.Authorization
		if a.Identifier, a.Wildcard = strings.CutPrefix(name, "*."); !a.Wildcard {
			a.Challenges = append(a.Challenges, api.Offer{Type: api.HTTPChallenge})
		}
		if net.ParseIP(name) == nil {
			a.Challenges = append(a.Challenges, api.Offer{Type: api.DNSChallenge})
		}
		if i, err := decide.PickSolver(issuer.Spec.ACME.Solvers, a, c.Labels); err == nil {
			if problem := p.Solver(&issuer.Spec, i).Problem(); problem != "" {
				return fmt.Sprintf("the solver of %s for %s cannot be used: %s", ref, name, problem)
			}
		}
	}
	return ""
}
