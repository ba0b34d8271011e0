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

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

// ledger is what has been pushed, by store and then by remote key.
type ledger = map[string]map[string]api.PushData

func deletesRemote(p *api.PushSecret) bool {
	var spec struct{ DeletionPolicy string }
	return json.Unmarshal(p.Spec, &spec) == nil && spec.DeletionPolicy == api.Delete
}

// write enters in the ledger only what it stored, so a value that was there before is never deleted.
func (p *pusher) write(ctx context.Context, ref api.StoreRef, e entry) error {
	if wrote, err := p.sessions[ref].Write(ctx, e.item, p.spec.UpdatePolicy == "IfNotExists"); err != nil || !wrote {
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

var errForeign = errors.New("a store is another controller's")

// withdraw strikes from the ledger what is not wanted, and under the policy Delete removes it first. An entry whose
// store cannot be opened stays, unless hopeless says otherwise. It ends in errForeign if another controller has entries left.
func (p *pusher) withdraw(ctx context.Context, wanted ledger, hopeless func(error) bool) (left error) {
	for _, store := range slices.Sorted(maps.Keys(p.status.SyncedPushSecrets)) {
		if slices.Contains(p.theirs, store) {
			continue
		}
		pushed, kept := p.status.SyncedPushSecrets[store], slices.Collect(maps.Values(wanted[store]))
		for id, data := range pushed {
			if _, stays := wanted[store][id]; stays {
				continue
			}
			// A whole secret that gives way to its properties, or the reverse, has just been written.
			overlaps := slices.ContainsFunc(kept, func(other api.PushData) bool {
				a, b := data.Match.Remote, other.Match.Remote
				return a.Key == b.Key && (a.Property == "" || b.Property == "")
			})
			if p.spec.DeletionPolicy == api.Delete && !overlaps {
				switch err := p.remove(ctx, store, data); {
				case errors.Is(err, errForeign):
					left = err
					continue
				case hopeless(err):
					p.run.Warning("Errored", "%q is left in the %s: %s", id, store, err)
				case err != nil:
					return fmt.Errorf("removing %q from the %s: %w", id, store, err)
				}
			}
			delete(pushed, id)
		}
		if len(pushed) == 0 {
			delete(p.status.SyncedPushSecrets, store)
		}
	}
	return left
}

func (p *pusher) remove(ctx context.Context, store string, data api.PushData) error {
	kind, name, _ := strings.Cut(store, "/")
	ref := api.StoreRef{Kind: kind, Name: name}
	if p.sessions[ref] == nil {
		// Apart, since the store is none of the PushSecret's inputs.
		former := p.sourcesIn(p.namespace)
		if former.addStore(ctx, ref); former.sessions[ref] == nil {
			return cmp.Or(former.broken, errForeign)
		}
		p.sessions[ref] = former.sessions[ref]
	}
	return p.sessions[ref].Remove(ctx, itemOf(data))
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
