package controller

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// maxRestarts is how often one Order is placed again at once.
const maxRestarts = 4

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
	if r.challenges, err = m.challenges.ControlledBy(ctx, order); err != nil {
		return err
	}
	if !r.ended() {
		r.pace = m.paces.of(order.UID)
		_ = m.turn(r.pace, orderKind.Kind, order.Namespace, order.Spec.IssuerRef, run.RequeueAfter, func() error {
			err := r.advance(ctx)
			if acme.Is(err, "accountDoesNotExist") && r.startOver() {
				err = r.reportLostAccount(ctx, r.issuer)
			}
			r.conclude(err)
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

// startOver makes the next run place a new order, for a failure that was not this one's fault. It reports whether there is one left.
func (r *orderRun) startOver() bool {
	if r.pace.restarts++; r.pace.restarts > maxRestarts {
		return false
	}
	*r.status, r.pace.began, r.pace.expires = api.OrderStatus{}, time.Time{}, time.Time{}
	r.run.RequeueAfter(firstWait)
	return true
}

// deadline is by when the order must be placed, or once it is, be done. It counts from
// this process's first sight of the order, so that an outage of the controller fails none.
func (r *orderRun) deadline() time.Time {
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
	case isRefusal(err) || r.pace.refused(err):
		r.fail(api.Errored, err.Error())
		return
	case err == nil:
		r.status.Reason = ""
	default:
		r.status.Reason = api.Clip(err.Error())
		if !isUnmet(err) {
			r.metrics.syncErrors.WithLabelValues("orders").Inc()
			r.run.RequeueAfter(r.pace.retry(acme.Pause(err)))
		}
	}
	// Failing would gain nothing while the issuer is awaited, or during a pause that outlasts any deadline. Short pauses may recur for ever.
	if r.status.URL == "" && isUnmet(err) || acme.Pause(err) >= r.OrderTimeout {
		r.pace.began = time.Time{}
		return
	}
	if left := time.Until(r.deadline()); left > 0 {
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
		return r.download(ctx, order)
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
	request := acme.Request{Identifiers: identifiersOf(spec), Profile: spec.Profile, Replaces: spec.Replaces}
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
	r.pace.began, r.pace.expires, r.pace.waits = time.Time{}, order.Expires, 0
	// One write records the order and its authorizations, unless reading those would keep the order off the record for long.
	if r.status.State == api.Pending {
		err = r.readAuthorizations(ctx, 3*time.Second)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return cmp.Or(r.run.SaveStatus(ctx), err)
}

// identifiersOf includes the common name, which an Order that was written by hand may not list again.
func identifiersOf(spec api.OrderSpec) []acme.Identifier {
	domains, addresses := sets.New(spec.DNSNames...), sets.New(spec.IPAddresses...)
	if net.ParseIP(spec.CommonName) != nil {
		addresses.Insert(spec.CommonName)
	} else if len(validation.IsFullyQualifiedDomainName(nil, spec.CommonName)) == 0 {
		domains.Insert(spec.CommonName)
	}
	var identifiers []acme.Identifier
	for _, domain := range sets.List(domains) {
		identifiers = append(identifiers, acme.Identifier{Type: "dns", Value: domain})
	}
	for _, address := range sets.List(addresses) {
		identifiers = append(identifiers, acme.Identifier{Type: "ip", Value: address})
	}
	return identifiers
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

func (r *orderRun) download(ctx context.Context, order *acme.Order) error {
	chain, err := r.client.Certificate(ctx, order.Certificate, r.issuer.Spec.ACME.PreferredChain)
	if err != nil {
		return err
	}
	// Let's Encrypt gives two requests for the same names one order, and whichever finalizes it gets the certificate.
	if csr, err := pki.ReadCSR(r.order.Spec.Request); err == nil && !pki.SameKey(csr.PublicKey, chain[0].PublicKey) && r.startOver() {
		return nil
	}
	r.status.State, r.status.Reason, r.status.Certificate = api.Valid, "", chain.PEM()
	return nil
}
