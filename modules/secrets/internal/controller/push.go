package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

// pusher is one run of a PushSecret.
type pusher struct {
	*sources
	run    *pintle.Run[api.PushSecret]
	spec   *api.PushSpec
	status *api.Status
	// stores has the labels of each store that is pushed to.
	stores     map[api.StoreRef]map[string]string
	theirs     []string // the stores that it names and another controller serves
	secrets    []string
	sourceGone error
	// issued has the lease of what a generator made.
	issued retrieved
}

func (k *controller) push(ctx context.Context, r *pintle.Run[api.PushSecret]) error {
	o := r.Object
	m := k.memory.of(o.UID)
	m.pushing.Lock()
	defer m.pushing.Unlock()
	spec, problems := k.pool.Push(o.Spec)
	p := &pusher{sources: k.sourcesIn(o.Namespace), run: r, spec: spec, status: &o.Status, stores: map[api.StoreRef]map[string]string{}}
	err := problems.Err()
	defer func() { p.ended(m, r.Waker(), err) }()
	if err == nil {
		err = p.reconcile(ctx, m)
	}
	if err == nil || errors.Is(err, errQueued) {
		return nil
	}
	reason := "Errored"
	if errors.Is(err, p.sourceGone) && spec.DeletionPolicy == api.Delete {
		reason = "SourceDeleted"
	}
	return failed(ctx, r, p.status, m, reason, reason, err)
}

func (p *pusher) reconcile(ctx context.Context, m *record) error {
	if p.gather(ctx); p.foreign {
		return nil
	}
	o, interval, generates := p.run.Object, p.spec.RefreshInterval.Value(), p.spec.Selector.Generator != nil
	version, seed := api.SyncedVersion(&o.ObjectMeta), string(o.UID)
	if generates {
		seed = ""
	}
	next := func() time.Duration {
		at := due.After(m.lastSync(p.status.RefreshTime), interval, seed)
		if !m.leaseDue.IsZero() && m.leaseDue.Before(at) {
			at = m.leaseDue
		}
		return time.Until(at)
	}
	changed := p.status.SyncedResourceVersion != version || !generates && m.inputs != "" && m.inputs != p.version()
	if changed || p.status.Ready().Status != "True" || p.sourceGone != nil || interval > 0 && next() <= 0 {
		if err := cmp.Or(p.broken, p.notReady); err != nil || p.pending {
			return err
		}
		if !p.gate.Enter(m.uid, p.lane(), changed && m.failures == 0, p.run.Waker()) {
			return errQueued
		}
		p.asked = true
		if err := p.sync(ctx); err != nil {
			return err
		}
		m.synced, m.leaseDue = time.Now(), p.issued.refreshBy
		p.status.RefreshTime, p.status.SyncedResourceVersion = new(metav1.NewTime(m.synced)), version
		p.status.SetReady(true, "Synced", "PushSecret synced successfully")
	}
	if m.failures, m.inputs = 0, p.version(); interval > 0 {
		p.run.RequeueAfter(next())
	}
	return nil
}

func (p *pusher) gather(ctx context.Context) {
	for _, ref := range p.spec.Stores {
		if ref.Selector == nil {
			p.stores[ref.StoreRef] = nil
			if store, err := p.pool.Find(ctx, ref.StoreRef, p.namespace); err == nil {
				p.stores[ref.StoreRef] = store.Labels
			}
		} else if ref.Kind == api.KindClusterStore {
			p.fail(selectStores(ctx, p, p.pool.ClusterStores, ref))
		} else {
			p.fail(selectStores(ctx, p, p.pool.Stores, ref, pintle.In(p.namespace)))
		}
	}
	if len(p.stores) == 0 {
		p.fail(errors.New("spec.secretStoreRefs selects no store"))
	}
	for _, ref := range p.sortedStores() {
		if p.addStore(ctx, ref); p.foreign {
			delete(p.stores, ref)
			p.theirs, p.foreign = append(p.theirs, ref.String()), false
		}
	}
	p.foreign = len(p.stores) == 0 && len(p.theirs) > 0
	p.addTemplate(ctx, p.spec.Template)
	switch secret := p.spec.Selector.Secret; {
	case secret == nil:
		p.addGenerator(ctx, *p.spec.Selector.Generator)
	case secret.Name != "":
		if _, err := p.pool.Header(ctx, stores.Secret, p.namespace, secret.Name); errors.Is(err, stores.ErrMissing) {
			p.sourceGone = err
		} else {
			p.secrets = []string{secret.Name}
		}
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

func selectStores[T api.Kind](ctx context.Context, p *pusher, reader *pintle.Reader[T], ref api.PushStore, options ...pintle.ListOption) error {
	selector, _ := metav1.LabelSelectorAsSelector(ref.Selector) // it has been validated
	found, err := reader.List(ctx, append(options, pintle.Matching(selector))...)
	for _, store := range found {
		o := api.Object(*store)
		p.stores[api.StoreRef{Kind: ref.Kind, Name: o.Name}] = o.Labels
	}
	return err
}

func (p *pusher) sortedStores() []api.StoreRef {
	return slices.SortedFunc(maps.Keys(p.stores), func(a, b api.StoreRef) int { return cmp.Compare(a.String(), b.String()) })
}

func (p *pusher) read(ctx context.Context) (all []*corev1.Secret, err error) {
	if ref := p.spec.Selector.Generator; ref != nil {
		began := time.Now()
		values, life, err := p.generators[*ref](ctx)
		if p.issued.lease(began, life); err != nil {
			return nil, err
		}
		all = append(all, &corev1.Secret{Data: values})
	}
	for _, name := range p.secrets {
		secret, err := p.pool.FetchSecret(ctx, p.namespace, name)
		if err != nil {
			return nil, err
		}
		all = append(all, secret)
	}
	if t := p.spec.Template; t != nil {
		for _, secret := range all {
			content, err := render.Target(ctx, t, secret.Data, p.sources, false)
			if err != nil {
				return nil, err
			}
			secret.Data, secret.Type = content.Data, cmp.Or(corev1.SecretType(t.Type), secret.Type)
			secret.Labels, secret.Annotations = labels.Merge(secret.Labels, content.Labels), labels.Merge(secret.Annotations, content.Annotations)
		}
	}
	return all, nil
}

func (p *pusher) sync(ctx context.Context) error {
	if p.sourceGone != nil && p.spec.DeletionPolicy != api.Delete {
		return p.sourceGone
	}
	secrets, err := p.read(ctx)
	if err != nil {
		return err
	}
	wanted := ledger{}
	for _, ref := range p.sortedStores() {
		entries, err := entriesOf(ctx, p.spec, secrets, ref, p.stores[ref])
		if err != nil {
			return err
		}
		wanted[ref.String()] = map[string]api.PushData{}
		for _, e := range entries {
			if err := p.write(ctx, ref, e); err != nil {
				return fmt.Errorf("pushing %q to the %s: %w", e.id(), ref, err)
			}
			wanted[ref.String()][e.id()] = e.PushData
		}
	}
	if err := p.withdraw(ctx, wanted, func(error) bool { return false }); err != nil && !errors.Is(err, errForeign) {
		return err
	}
	return p.sourceGone
}
