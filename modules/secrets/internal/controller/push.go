package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

// pusher is one run of a PushSecret.
type pusher struct {
	*sources
	run    *pintle.Run[api.PushSecret]
	spec   *api.PushSpec
	status *api.Status
	record *record
	// stores has each store that is pushed to, or nil for one that is missing.
	stores     map[api.StoreRef]*stores.Store
	theirs     []string // the stores that it names and another controller serves
	secrets    []string
	sourceGone error
	began      time.Time // when the providers were asked, which may be in an earlier run
}

// newPusher brings the status up to date with what earlier runs' errands have done. The caller holds m.pushing.
func (k *controller) newPusher(r *pintle.Run[api.PushSecret], m *record, spec *api.PushSpec) *pusher {
	o := r.Object
	m.journal.forgetRecorded(o.Status.SyncedPushSecrets)
	m.journal.applyTo(&o.Status.SyncedPushSecrets)
	return &pusher{
		sources: k.sourcesIn(o.Namespace), run: r, spec: spec, status: &o.Status, record: m, stores: map[api.StoreRef]*stores.Store{},
	}
}

func (k *controller) push(ctx context.Context, r *pintle.Run[api.PushSecret]) error {
	o, start := r.Object, time.Now()
	m := k.memory.of(o.UID)
	m.pushing.Lock()
	defer m.pushing.Unlock()
	spec, problems := k.pool.Push(o.Spec)
	p := k.newPusher(r, m, spec)
	err := problems.Err()
	if err == nil {
		err = p.reconcile(ctx)
	}
	p.ended(m, r.Waker(), err)
	if p.foreign {
		k.memory.forget(o.UID)
		return nil
	}
	var outcome error
	if err != nil && !errors.Is(err, errQueued) {
		reason := "Errored"
		if errors.Is(err, p.sourceGone) && spec.DeletionPolicy == api.Delete {
			reason, err = "SourceDeleted", fmt.Errorf("%w: what was pushed stays, until this PushSecret is deleted", err)
		}
		outcome = failed(ctx, r, p.status, m, reason, reason, err)
	}
	k.memory.observe(m, "PushSecret", &o.ObjectMeta, p.status, attempt{made: p.asked, began: cmp.Or(p.began, start), outcome: outcome})
	return outcome
}

func (p *pusher) reconcile(ctx context.Context) error {
	p.gather(ctx)
	if p.foreign {
		return nil
	}
	m, interval := p.record, p.spec.RefreshInterval.Value()
	version := p.scheme().SyncedVersion(&p.run.Object.ObjectMeta)
	// With an interval of 0 it is pushed once for each edit of the PushSecret, whatever becomes of its source.
	follows := interval > 0 && p.spec.Selector.Generator == nil
	changed := p.status.SyncedResourceVersion != version || follows && m.inputs != "" && m.inputs != p.version()
	if changed || p.status.Ready().Status != "True" || interval > 0 && p.untilDue() <= 0 {
		// As in External Secrets Operator, a push does not wait for its store to be Ready.
		if p.broken != nil {
			return p.broken
		}
		if !p.gate.Enter(m.uid, p.lane(), changed && m.failures == 0, p.run.Waker()) {
			return errQueued
		}
		result, err := p.await(ctx, version+p.version(), func() (work, error) { return p.prepare(ctx) })
		if err != nil {
			return err
		}
		m.synced, m.leaseDue = time.Now(), result.refreshBy
		p.status.RefreshTime, p.status.SyncedResourceVersion = new(metav1.NewTime(m.synced)), version
		p.status.SetReady(true, "Synced", "PushSecret synced successfully")
	}
	m.failures, m.inputs = 0, p.version()
	if interval > 0 {
		p.run.RequeueAfter(p.untilDue())
	}
	return nil
}

// await also records in the status what has been pushed or removed so far.
func (p *pusher) await(ctx context.Context, purpose string, prepare func() (work, error)) (retrieved, error) {
	result, err := p.memory.await(ctx, p.record, purpose, p.run.Waker(), p.waitingForPushes, prepare)
	p.record.journal.applyTo(&p.status.SyncedPushSecrets)
	p.asked, p.began = !errors.Is(err, errQueued), result.began
	pintle.MarkSecret(ctx, slices.Collect(maps.Values(result.values))...)
	for _, notice := range result.kept {
		p.run.Warning("Kept", "%s", notice)
	}
	return result, err
}

func (p *pusher) scheme() api.Scheme {
	for _, store := range p.stores {
		if store != nil {
			return api.SchemeOf(p.status, store.APIVersion)
		}
	}
	return api.SchemeOf(p.status, "")
}

func (p *pusher) untilDue() time.Duration {
	m := p.record
	at := due.Push(p.spec, p.run.Object.UID, m.lastSync(p.status.RefreshTime))
	if !m.leaseDue.IsZero() && m.leaseDue.Before(at) {
		at = m.leaseDue
	}
	return time.Until(at)
}

func (p *pusher) gather(ctx context.Context) {
	for _, ref := range p.spec.Stores {
		switch {
		case ref.Selector == nil:
			p.stores[ref.StoreRef], _ = p.pool.Find(ctx, ref.StoreRef, p.namespace) // addStore reports one that is missing.
		case ref.Kind == api.KindClusterStore:
			p.fail(selectStores(ctx, p, p.pool.ClusterStores, ref))
		default:
			p.fail(selectStores(ctx, p, p.pool.Stores, ref, pintle.In(p.namespace)))
		}
	}
	if len(p.stores) == 0 {
		p.fail(errors.New("spec.secretStoreRefs selects no store"))
	}
	var unmatched error
	for i, to := range p.spec.DataTo {
		if !slices.ContainsFunc(p.sortedStores(), func(ref api.StoreRef) bool { return to.IsFor(ref, p.labelsOf(ref)) }) {
			unmatched = fmt.Errorf("spec.dataTo[%d].storeRef matches none of the stores in spec.secretStoreRefs", i)
		}
	}
	for _, ref := range p.sortedStores() {
		p.addStore(ctx, ref)
		if p.foreign {
			delete(p.stores, ref)
			p.theirs, p.foreign = append(p.theirs, ref.String()), false
		}
	}
	p.fail(unmatched)
	p.foreign = len(p.stores) == 0 && len(p.theirs) > 0
	p.addTemplate(ctx, p.spec.Template)
	p.gatherSources(ctx)
}

func (p *pusher) gatherSources(ctx context.Context) {
	switch secret := p.spec.Selector.Secret; {
	case secret == nil:
		p.addGenerator(ctx, *p.spec.Selector.Generator)
	case secret.Name != "":
		_, err := p.pool.Header(ctx, stores.Secret, p.namespace, secret.Name)
		if errors.Is(err, stores.ErrMissing) {
			p.sourceGone = err
			p.fail(err)
			return
		}
		p.secrets = []string{secret.Name}
	default:
		selector, _ := metav1.LabelSelectorAsSelector(secret.Selector) // it has been validated
		headers, err := p.pool.Headers[stores.Secret].List(ctx, pintle.In(p.namespace), pintle.Matching(selector))
		p.fail(err)
		for _, header := range headers {
			p.secrets = append(p.secrets, header.Name)
		}
	}
	for _, name := range p.secrets {
		p.addObject(ctx, stores.Secret, name)
	}
}

func selectStores[T api.Kind](
	ctx context.Context, p *pusher, reader *pintle.Reader[T], ref api.PushStore, options ...pintle.ListOption,
) error {
	selector, _ := metav1.LabelSelectorAsSelector(ref.Selector) // it has been validated
	found, err := reader.List(ctx, append(options, pintle.Matching(selector))...)
	for _, store := range found {
		o := api.Object(*store)
		o.Kind = ref.Kind
		p.stores[api.StoreRef{Kind: ref.Kind, Name: o.Name}] = p.pool.Parse(&o)
	}
	return err
}

func (p *pusher) labelsOf(ref api.StoreRef) labels.Set {
	if store := p.stores[ref]; store != nil {
		return store.Labels
	}
	return nil
}

func (p *pusher) sortedStores() []api.StoreRef {
	return slices.SortedFunc(maps.Keys(p.stores), func(a, b api.StoreRef) int { return cmp.Compare(a.String(), b.String()) })
}
