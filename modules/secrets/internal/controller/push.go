package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// ledger is what has been pushed, by store and then by remote key.
type ledger = map[string]map[string]api.PushData

func deletesRemote(p *api.PushSecret) bool {
	var spec struct{ DeletionPolicy string }
	return json.Unmarshal(p.Spec, &spec) == nil && spec.DeletionPolicy == api.Delete
}

// pusher is one run of a PushSecret.
type pusher struct {
	*sources
	run    *pintle.Run[api.PushSecret]
	spec   *api.PushSpec
	status *api.Status
	// stores has the labels of each store that is pushed to.
	stores     map[api.StoreRef]map[string]string
	secrets    []string
	sourceGone error
}

func (k *controller) push(ctx context.Context, r *pintle.Run[api.PushSecret]) error {
	o := r.Object
	m := k.memory.of(o.UID)
	m.pushing.Lock()
	defer m.pushing.Unlock()
	spec, problems := k.pool.Push(o.Spec)
	p := &pusher{sources: k.sourcesIn(o.Namespace), run: r, spec: spec, status: &o.Status, stores: map[api.StoreRef]map[string]string{}}
	err := problems.Err()
	defer func() {
		if !errors.Is(err, errQueued) {
			k.gate.Leave(o.UID)
		}
	}()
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
	next := func() time.Duration { return time.Until(due.After(m.lastSync(p.status.RefreshTime), interval, seed)) }
	changed := p.status.SyncedResourceVersion != version || !generates && m.inputs != "" && m.inputs != p.version()
	if changed || p.status.Ready().Status != "True" || p.sourceGone != nil || interval > 0 && next() <= 0 {
		if err := cmp.Or(p.broken, p.notReady); err != nil || p.pending {
			return err
		}
		if !p.gate.Enter(o.UID, p.lane(), changed && m.failures == 0, p.run.Waker()) {
			return errQueued
		}
		if err := p.sync(ctx); err != nil {
			return err
		}
		m.synced = time.Now()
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
		p.addStore(ctx, ref)
	}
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
		values, _, err := p.generators[*ref](ctx)
		if err != nil {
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
		wanted[ref.String()] = map[string]api.PushData{}
		for _, secret := range secrets {
			entries, err := entriesOf(ctx, p.spec, secret, ref, p.stores[ref])
			if err != nil {
				return err
			}
			for _, e := range entries {
				if err := p.write(ctx, ref, e); err != nil {
					return fmt.Errorf("pushing %q to the %s: %w", e.id(), ref, err)
				}
				wanted[ref.String()][e.id()] = e.PushData
			}
		}
	}
	if err := p.withdraw(ctx, wanted, func(error) bool { return false }); err != nil {
		return err
	}
	return p.sourceGone
}

func (p *pusher) writer(ref api.StoreRef) (*stores.Session, provider.Writer, error) {
	session := p.sessions[ref]
	writer, writes := session.Client.(provider.Writer)
	if !writes {
		return nil, nil, &provider.UnsupportedError{Field: "a push, with this provider,"}
	}
	return session, writer, nil
}

func (p *pusher) write(ctx context.Context, ref api.StoreRef, e entry) error {
	session, writer, err := p.writer(ref)
	if err != nil {
		return err
	}
	if p.spec.UpdatePolicy == "IfNotExists" {
		secret, err := session.Read(ctx, provider.Ref{Key: e.item.Key, Property: e.item.Property}, time.Now())
		if err == nil {
			_, err = secret.Value(e.item.Property)
		}
		// What was there before is not entered in the ledger, so it is never deleted.
		if !errors.Is(err, provider.ErrNotFound) && !errors.Is(err, provider.ErrNoProperty) {
			return err
		}
	}
	defer session.Changed()
	if err := session.Count("Write", writer.Write(ctx, e.item)); err != nil {
		return err
	}
	if p.status.SyncedPushSecrets == nil {
		p.status.SyncedPushSecrets = ledger{}
	}
	if p.status.SyncedPushSecrets[ref.String()] == nil {
		p.status.SyncedPushSecrets[ref.String()] = map[string]api.PushData{}
	}
	p.status.SyncedPushSecrets[ref.String()][e.id()] = e.PushData
	return nil
}

// withdraw strikes from the ledger what is not wanted, and under the policy Delete removes it
// first. An entry whose store cannot be opened stays, unless hopeless says otherwise.
func (p *pusher) withdraw(ctx context.Context, wanted ledger, hopeless func(error) bool) error {
	for _, store := range slices.Sorted(maps.Keys(p.status.SyncedPushSecrets)) {
		pushed := p.status.SyncedPushSecrets[store]
		for id, data := range pushed {
			if _, stays := wanted[store][id]; stays {
				continue
			}
			remote := data.Match.Remote
			// A whole secret that gives way to its properties, or the reverse, has just been written.
			overlaps := slices.ContainsFunc(slices.Collect(maps.Values(wanted[store])), func(other api.PushData) bool {
				return other.Match.Remote.Key == remote.Key && (remote.Property == "" || other.Match.Remote.Property == "")
			})
			if p.spec.DeletionPolicy == api.Delete && !overlaps {
				if err := p.remove(ctx, store, remote.Key, remote.Property); hopeless(err) {
					p.run.Warning("Errored", "%q is left in the %s: %s", id, store, err)
				} else if err != nil {
					return fmt.Errorf("removing %q from the %s: %w", id, store, err)
				}
			}
			delete(pushed, id)
		}
		if len(pushed) == 0 {
			delete(p.status.SyncedPushSecrets, store)
		}
	}
	return nil
}

var errForeign = errors.New("the store is another controller's")

func (p *pusher) remove(ctx context.Context, store, key, property string) error {
	kind, name, _ := strings.Cut(store, "/")
	ref := api.StoreRef{Kind: kind, Name: name}
	if p.sessions[ref] == nil {
		delete(p.sessions, ref)
		p.broken = nil
		if p.addStore(ctx, ref); p.sessions[ref] == nil {
			return cmp.Or(p.broken, errForeign)
		}
	}
	session, writer, err := p.writer(ref)
	if err != nil {
		return err
	}
	defer session.Changed()
	return session.Count("Remove", writer.Remove(ctx, key, property))
}

// unpush lets go when a store or its credentials are gone, since otherwise a namespace could never be deleted.
func (k *controller) unpush(ctx context.Context, r *pintle.Run[api.PushSecret]) error {
	o := r.Object
	if !deletesRemote(o) {
		return nil
	}
	p := &pusher{sources: k.sourcesIn(o.Namespace), run: r, spec: &api.PushSpec{DeletionPolicy: api.Delete}, status: &o.Status}
	err := p.withdraw(ctx, nil, func(err error) bool { return errors.Is(err, stores.ErrMissing) })
	if errors.Is(err, errForeign) {
		return pintle.Wait("Foreign", "%s", err)
	} else if err != nil {
		o.Status.SetReady(false, "Errored", err.Error())
	}
	return err
}
