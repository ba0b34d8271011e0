package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/discovery"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/validate"
)

// approvalTTL is how long a right to approve is remembered, so that a burst of requests costs one review.
const approvalTTL = 10 * time.Second

func (m *module) declareAdmission() {
	c := m.capability("certs-admission", "Validates cert-manager's kinds, records requesters and guards approval")
	c.Grant(rbacv1.PolicyRule{APIGroups: []string{authorizationv1.GroupName}, Resources: []string{"localsubjectaccessreviews"}, Verbs: []string{"create"}})
	if m.Approve {
		signers := append([]string{"issuers." + api.Group + "/*", "clusterissuers." + api.Group + "/*"}, m.ApproveSigners...)
		c.Grant(rbacv1.PolicyRule{APIGroups: []string{api.Group}, Resources: []string{"signers"}, Verbs: []string{"approve"}, ResourceNames: signers})
	}

	checkSpec(c, "certificate", func(o *api.Certificate) validate.Report { return validate.Certificate(&o.Spec) })
	checkSpec(c, "issuer", func(o *api.Issuer) validate.Report { return m.Issuer(&o.Spec) })
	if !m.Confined() {
		checkSpec(c, "cluster-issuer", func(o *api.ClusterIssuer) validate.Report { return m.Issuer(&o.Spec) })
	}
	checkSpec(c, "request", func(o *api.CertificateRequest) validate.Report { return validate.Request(&o.Spec) })
	fixSpec(c, "fixed-request", func(o *api.CertificateRequest) api.RequestSpec { return o.Spec })
	fixSpec(c, "fixed-order", func(o *api.Order) api.OrderSpec { return o.Spec })
	fixSpec(c, "fixed-challenge", func(o *api.Challenge) api.ChallengeSpec { return o.Spec })

	requests := pintle.When[api.CertificateRequest](c).IncludeSystemNamespaces()
	requests.On(pintle.Create).Mutate("requester", recordRequester)
	guard := approvals{cache.NewLRUExpireCache(1024)}
	requests.Subresource("status").On(pintle.Update).Validate("approval", guard.check, pintle.StrictUpdates())
}

func checkSpec[T any](c *pintle.Capability, name string, check func(*T) validate.Report) {
	pintle.When[T](c).IncludeSystemNamespaces().On(pintle.Create, pintle.Update).Validate(name, func(_ context.Context, r *pintle.Request[T]) error {
		report := check(r.Object)
		for _, unsupported := range report.Unsupported {
			r.Warn("%s", unsupported)
		}
		var denials []error
		for _, problem := range report.Invalid {
			denials = append(denials, pintle.Deny("%s", problem.ErrorBody()).Field(problem.Field))
		}
		return errors.Join(denials...)
	})
}

// fixSpec keeps what was approved, or checked against an issuer, from being changed afterwards.
func fixSpec[T, Spec any](c *pintle.Capability, name string, spec func(*T) Spec) {
	pintle.When[T](c).IncludeSystemNamespaces().On(pintle.Update).Validate(name, func(_ context.Context, r *pintle.Request[T]) error {
		if !equality.Semantic.DeepEqual(spec(r.Old()), spec(r.Object)) {
			return pintle.Deny("cannot be changed").Field("spec")
		}
		return nil
	}, pintle.StrictUpdates())
}

func recordRequester(_ context.Context, r *pintle.Request[api.CertificateRequest]) error {
	user, spec := r.User(), &r.Object.Spec
	spec.Username, spec.UID, spec.Groups, spec.Extra = user.Username, user.UID, user.Groups, nil
	for key, values := range user.Extra {
		if spec.Extra == nil {
			spec.Extra = map[string][]string{}
		}
		spec.Extra[key] = values
	}
	return nil
}

type approvals struct{ granted *cache.LRUExpireCache }

// check lets only those who may approve for the issuer decide on a request, and only once.
func (a approvals) check(ctx context.Context, r *pintle.Request[api.CertificateRequest]) error {
	deny := func(format string, args ...any) error { return pintle.Deny(format, args...).Field("status.conditions") }
	decided := func(cs api.Conditions) (found api.Conditions) {
		for _, c := range cs {
			if c.Type == api.Approved || c.Type == api.Denied {
				found = append(found, api.Condition{Type: c.Type, Status: c.Status, Reason: c.Reason})
			}
		}
		return found
	}
	before, after := decided(r.Old().Status.Conditions), decided(r.Object.Status.Conditions)
	switch {
	case equality.Semantic.DeepEqual(before, after):
		return nil
	case len(before) > 0:
		return deny("the condition %s cannot be changed", before[0].Type)
	case len(after) > 1 || after[0].Status != metav1.ConditionTrue:
		return deny("only one of Approved and Denied may be set, and only to True")
	}
	user, issuer := r.User(), r.Object.Spec.IssuerRef.Full()
	identity, err := json.Marshal(user)
	if err != nil {
		return err
	}
	key := digest(string(identity), r.Namespace, issuer.Group, issuer.Kind, issuer.Name)
	if _, known := a.granted.Get(key); known {
		return nil
	}
	cluster, err := pintle.RESTConfig(ctx)
	if err != nil {
		return err
	}
	signers, err := signerNames(cluster, r.Namespace, issuer)
	if err != nil {
		return err
	}
	for _, signer := range signers {
		if allowed, err := mayApprove(ctx, cluster, user, r.Namespace, signer); err != nil {
			return err
		} else if allowed {
			a.granted.Add(key, true, approvalTTL)
			return nil
		}
	}
	return deny("%s lacks the verb approve on signers.%s named %s", user.Username, api.Group, strings.Join(signers, " or "))
}

func signerNames(cluster *rest.Config, namespace string, issuer api.IssuerRef) ([]string, error) {
	resource := metav1.APIResource{Name: strings.ToLower(issuer.Kind) + "s", Namespaced: issuer.Kind == api.IssuerKind}
	if issuer.External() {
		var err error
		if resource, err = resourceOf(cluster, issuer); err != nil {
			return nil, err
		}
	}
	prefix, name := resource.Name+"."+issuer.Group+"/", issuer.Name
	if resource.Namespaced {
		name = namespace + "." + name
	}
	return []string{prefix + "*", prefix + name}, nil
}

func resourceOf(cluster *rest.Config, issuer api.IssuerRef) (metav1.APIResource, error) {
	cluster = rest.CopyConfig(cluster)
	cluster.Timeout = 5 * time.Second
	client, err := discovery.NewDiscoveryClientForConfig(cluster)
	if err != nil {
		return metav1.APIResource{}, err
	}
	_, lists, err := client.ServerGroupsAndResources() // another group's failure leaves this one usable
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if strings.HasPrefix(list.GroupVersion, issuer.Group+"/") && resource.Kind == issuer.Kind && !strings.Contains(resource.Name, "/") {
				return resource, nil
			}
		}
	}
	if err != nil {
		return metav1.APIResource{}, fmt.Errorf("finding the kind of %s: %w", issuer, err)
	}
	return metav1.APIResource{}, pintle.Deny("the cluster has no kind %s in the group %s", issuer.Kind, issuer.Group).Field("spec.issuerRef")
}

// mayApprove asks within the namespace, which a Role can allow.
func mayApprove(ctx context.Context, cluster *rest.Config, user authenticationv1.UserInfo, namespace, signer string) (bool, error) {
	client, err := authorizationclient.NewForConfig(cluster)
	if err != nil {
		return false, err
	}
	review := &authorizationv1.LocalSubjectAccessReview{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "approve", Group: api.Group, Version: "*", Resource: "signers", Name: signer},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err = client.LocalSubjectAccessReviews(namespace).Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
