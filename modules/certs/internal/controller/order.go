package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// orderRun is one reconcile of an Order. It asks the CA how things stand before
// each step, so it can take over from a crash anywhere, or from cert-manager.
type orderRun struct {
	*module
	run        *pintle.Run[api.Order]
	order      *api.Order
	status     *api.OrderStatus
	pace       *pace
	challenges []*api.Challenge
	issuer     *api.Issuer
	client     *acme.Client
}

func (m *module) order(ctx context.Context, run *pintle.Run[api.Order]) (err error) {
	order := run.Object
	r := &orderRun{module: m, run: run, order: order, status: &order.Status}
	if r.challenges, err = controlledBy(ctx, m.challengesByOwner, order); err != nil {
		return err
	}
	if !r.ended() {
		r.pace = m.paces.of(order.UID)
		_ = m.turn(r.pace, orderKind.Kind, order.Namespace, order.Spec.IssuerRef, run.RequeueAfter, func() error {
			r.conclude(r.advance(ctx))
			return nil
		})
		if !r.ended() {
			return nil
		}
		if err := run.SaveStatus(ctx); err != nil {
			return err
		}
	}
	m.paces.forget(order.UID)
	// A failed Challenge stays with a failed Order, to say why.
	for _, challenge := range r.challenges {
		if challenge.DeletionTimestamp == nil && (r.status.State == api.Valid || !challenge.Status.State.Failed()) {
			if err := m.editChallenges.Delete(ctx, challenge); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *orderRun) ended() bool {
	return r.status.State.Failed() || r.status.State == api.Valid && len(r.status.Certificate) > 0
}

func (r *orderRun) fail(state api.State, reason string) {
	r.status.State, r.status.Reason, r.status.FailureTime = state, api.Clip(reason), api.Stamp(time.Now())
}

// deadline is zero until the order is placed. It counts from this process's first
// sight of the order, so that an outage of the controller fails none.
func (r *orderRun) deadline() time.Time {
	if r.status.URL == "" {
		return time.Time{}
	}
	r.pace.began = cmp.Or(r.pace.began, time.Now())
	if deadline := r.pace.began.Add(r.OrderTimeout); r.pace.expires.IsZero() || deadline.Before(r.pace.expires) {
		return deadline
	}
	return r.pace.expires
}

func (r *orderRun) conclude(err error) {
	switch {
	case r.ended():
		return
	case isRefusal(err) || acme.Refused(err):
		r.fail(api.Errored, err.Error())
		return
	case err == nil:
		r.status.Reason = ""
	default:
		r.status.Reason = api.Clip(err.Error())
		if !isUnmet(err) {
			r.run.RequeueAfter(r.pace.next(acme.Pause(err)))
		}
	}
	if pause := acme.Pause(err); pause > 0 { // time spent obeying the CA does not count
		r.pace.began = time.Time{}
		return
	}
	deadline := r.deadline()
	if deadline.IsZero() {
		return
	}
	if left := time.Until(deadline); left > 0 {
		r.run.RequeueAfter(left)
		return
	}
	reason := cmp.Or(r.status.Reason, "the CA left it "+string(r.status.State))
	for _, challenge := range r.challenges {
		if !challenge.Status.State.Final() && challenge.Status.Reason != "" {
			reason = challenge.Spec.DNSName + ": " + challenge.Status.Reason
		}
	}
	r.fail(api.Expired, "It was not done by its deadline: "+reason)
}

func (r *orderRun) advance(ctx context.Context) (err error) {
	if r.issuer, r.client, err = r.acmeOf(ctx, r.order.Namespace, r.order.Spec.IssuerRef); err != nil {
		return err
	}
	if r.status.URL == "" {
		if err := r.place(ctx); err != nil {
			return err
		}
	}
	if r.status.State == api.Pending || r.status.State == "" {
		if done, err := r.authorize(ctx); !done || err != nil {
			return err
		}
	}
	order, err := r.client.Order(ctx, r.status.URL)
	if err == nil && api.StateOf(order.Status) == api.OrderReady {
		r.pace.waits = 0
		order, err = r.finalize(ctx, order)
	}
	if err != nil {
		return err
	}
	r.pace.expires = order.Expires
	switch state := api.StateOf(order.Status); {
	case state == api.Valid:
		chain, err := r.client.Certificate(ctx, order.Certificate, r.issuer.Spec.ACME.PreferredChain)
		if err != nil {
			return err
		}
		if top := chain.Top(); len(chain) > 1 && pki.SignedBy(top, top) {
			chain = chain[:len(chain)-1]
		}
		r.status.State, r.status.Reason, r.status.Certificate = state, "", chain.PEM()
	case state.Failed() && order.Error != nil:
		r.fail(state, order.Error.Error())
	case state.Failed():
		r.fail(state, "the CA gave no reason")
	default:
		r.status.State = state
		r.run.RequeueAfter(r.pace.next(order.RetryAfter))
	}
	return nil
}

func (r *orderRun) place(ctx context.Context) error {
	spec := r.order.Spec
	request := acme.Request{Profile: spec.Profile, Replaces: spec.Replaces}
	for kind, values := range map[string][]string{"dns": spec.DNSNames, "ip": spec.IPAddresses} {
		for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
			request.Identifiers = append(request.Identifiers, acme.Identifier{Type: kind, Value: value})
		}
	}
	if lifetime := spec.Duration.Or(0); lifetime > 0 {
		request.NotAfter = time.Now().Add(lifetime).UTC().Truncate(time.Second)
	}
	order, err := r.client.NewOrder(ctx, request)
	if err != nil {
		return err
	}
	r.status.URL, r.status.FinalizeURL, r.status.State, r.status.Reason = order.URL, order.Finalize, api.Pending, ""
	if api.StateOf(order.Status) == api.OrderReady {
		r.status.State = api.OrderReady
	}
	for _, url := range order.Authorizations {
		r.status.Authorizations = append(r.status.Authorizations, api.Authorization{URL: url})
	}
	r.pace.expires, r.pace.waits = order.Expires, 0
	return r.run.SaveStatus(ctx)
}

func (r *orderRun) finalize(ctx context.Context, order *acme.Order) (*acme.Order, error) {
	csr, err := pki.ReadCSR(r.order.Spec.Request)
	if err != nil {
		return nil, refuse("spec.request: %v", err)
	}
	order, err = r.client.Finalize(ctx, order.Finalize, csr.Raw)
	if acme.Is(err, "orderNotReady") { // an earlier attempt got through after all
		return r.client.Order(ctx, r.status.URL)
	}
	return order, err
}

// authorize keeps a Challenge for each name that needs one, and reports whether all have passed.
func (r *orderRun) authorize(ctx context.Context) (done bool, err error) {
	for i, known := range r.status.Authorizations {
		if known.Identifier != "" {
			continue
		}
		a, err := r.client.Authorization(ctx, known.URL)
		if err != nil {
			return false, err
		}
		known.Identifier, known.Wildcard, known.InitialState = a.Identifier.Value, a.Wildcard, api.StateOf(a.Status)
		for _, offer := range a.Challenges {
			if offer.Token != "" { // the CRD requires one, and no type that lacks one is supported
				known.Challenges = append(known.Challenges, api.Offer{Type: offer.Type, URL: offer.URL, Token: offer.Token})
			}
		}
		r.status.Authorizations[i] = known
	}
	done = true
	for _, a := range r.status.Authorizations {
		var existing *api.Challenge
		if i := slices.IndexFunc(r.challenges, func(c *api.Challenge) bool { return c.Spec.AuthorizationURL == a.URL }); i >= 0 {
			existing = r.challenges[i]
		}
		switch {
		case a.InitialState == api.Valid, existing != nil && existing.Status.State == api.Valid:
		case existing != nil && existing.Status.State.Failed() && strings.HasPrefix(existing.Status.Reason, interrupted):
			*r.status, r.pace.began = api.OrderStatus{}, time.Time{}
			r.run.RequeueAfter(firstWait)
			return false, nil
		case existing != nil && existing.Status.State.Failed():
			r.fail(existing.Status.State, "the challenge for "+a.Name()+" failed: "+existing.Status.Reason)
			return false, nil
		default:
			done, err = false, cmp.Or(err, r.ensureChallenge(ctx, a, existing))
		}
	}
	return done, err
}

// ensureChallenge replaces one whose solver has been edited, so that fixing an issuer takes effect.
func (r *orderRun) ensureChallenge(ctx context.Context, a api.Authorization, existing *api.Challenge) error {
	if existing != nil && (existing.DeletionTimestamp != nil || existing.Status.State == api.Processing) {
		return nil
	}
	wanted, err := r.challengeFor(a)
	switch {
	case err != nil:
	case existing == nil:
		_, err = r.editChallenges.Create(ctx, wanted)
	case existing.Name != wanted.Name && !decide.SameSolver(existing.Spec.Solver, wanted.Spec.Solver):
		err = r.editChallenges.Delete(ctx, existing)
	}
	return err
}

func (r *orderRun) challengeFor(a api.Authorization) (*api.Challenge, error) {
	solvers := r.issuer.Spec.ACME.Solvers
	index, err := decide.PickSolver(solvers, a, r.order.Labels)
	if err != nil {
		return nil, lacking("%v", err)
	}
	if problem := r.Solver(&r.issuer.Spec, index).Problem(); problem != "" {
		return nil, lacking("the solver for %s cannot be used: %s", a.Name(), problem)
	}
	solver, err := decide.Override(solvers[index], r.order)
	if err != nil {
		return nil, refuse("%v", err)
	}
	kind := decide.TypeOf(solver)
	offer, _ := decide.Offer(a, kind)
	key, err := r.client.KeyAuthorization(offer.Token)
	if err != nil {
		return nil, err
	}
	if kind == api.DNSChallenge {
		key = acme.TXTValue(key)
	}
	spec := api.ChallengeSpec{
		Type: kind, URL: offer.URL, AuthorizationURL: a.URL, DNSName: a.Identifier, Wildcard: a.Wildcard,
		Token: offer.Token, Key: key, Solver: solver, IssuerRef: r.order.Spec.IssuerRef,
	}
	encoded, err := json.Marshal(spec)
	return &api.Challenge{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: r.order.Namespace, Name: childName(r.order.Name, digest(string(r.order.UID), string(encoded))[:10]),
		OwnerReferences: []metav1.OwnerReference{ownerReference(r.order, orderKind)}, Finalizers: []string{finalizer},
	}}, err
}
