// Package controller has the reconcilers of the module's kinds.
package controller

import (
	"context"
	"errors"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Settings are the operator's.
type Settings struct {
	stores.Settings
	Targets      []pintle.Resource
	PerStore     int
	DropTracking bool
}

type controller struct {
	pool         *stores.Pool
	gate         *stores.Gate
	outages      stores.Outages
	memory       *memory
	dropTracking bool

	secrets *targetKind
	generic map[schema.GroupVersionKind]*targetKind

	passwords *pintle.Reader[api.Password]
	uuids     *pintle.Reader[api.UUID]
	sshKeys   *pintle.Reader[api.SSHKey]
	dynamics  *pintle.Reader[api.VaultDynamicSecret]

	externals     *pintle.Reader[api.ExternalSecret]
	editExternals *pintle.Editor[api.ExternalSecret]
	byController  *pintle.Index[api.ExternalSecret]
	byRemoteKey   *pintle.Index[api.PushSecret]

	waitingForReads, waitingForPushes, waitingForChecks waiters
}

// Register declares the controllers. The kinds must be registered.
func Register(app *pintle.App, c *pintle.Capability, s Settings) error {
	all := pintle.AllNamespaces()
	writes := pintle.Permit(pintle.CreateObjects, pintle.DeleteObjects)
	k := &controller{
		pool: stores.NewPool(c, s.Settings), gate: stores.NewGate(s.PerStore), memory: &memory{records: map[types.UID]*record{}}, dropTracking: s.DropTracking,
		generic:   map[schema.GroupVersionKind]*targetKind{},
		passwords: pintle.Reads[api.Password](c, all), uuids: pintle.Reads[api.UUID](c, all),
		sshKeys: pintle.Reads[api.SSHKey](c, all), dynamics: pintle.Reads[api.VaultDynamicSecret](c, all),
		externals: pintle.Reads[api.ExternalSecret](c, all), editExternals: pintle.Edits[api.ExternalSecret](c, all, writes),
	}
	k.byController = k.externals.Index(func(e *api.ExternalSecret) []string {
		if owner := metav1.GetControllerOfNoCopy(e); owner != nil {
			return []string{string(owner.UID)}
		}
		return nil
	})
	k.byRemoteKey = pintle.Reads[api.PushSecret](c, all).Index(remoteKeysOf)
	kindOf := func(r pintle.Resource, watched *pintle.Reader[metav1.PartialObjectMetadata]) *targetKind {
		return &targetKind{
			name: r.Kind, watched: watched,
			live:   pintle.Reads[metav1.PartialObjectMetadata](c, r, all, pintle.Live()),
			editor: pintle.Edits[unstructured.Unstructured](c, r, all, writes, pintle.WithManagedFields()),
		}
	}
	k.secrets = kindOf(pintle.Resource{Version: "v1", Kind: stores.Secret}, k.pool.Headers[stores.Secret])
	for _, r := range s.Targets {
		watched := pintle.Reads[metav1.PartialObjectMetadata](c, r, all, pintle.LabelSelector(api.ManagedLabel+"=true"))
		k.generic[schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}] = kindOf(r, watched)
	}
	c.Grant(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, Verbs: []string{"create"}})

	// Half of a reconciler's workers may wait for providers.
	const checks = 2
	syncs := max(8, s.PerStore)
	k.waitingForReads, k.waitingForPushes, k.waitingForChecks = make(waiters, syncs), make(waiters, syncs), make(waiters, checks)
	workers, checkers := pintle.Workers(2*syncs), pintle.Workers(2*checks)
	pintle.When[api.ExternalSecret](c).Reconcile("external-secret", k.syncExternal, pintle.OwnStatus(), workers)
	pintle.When[api.ClusterExternalSecret](c).Reconcile("cluster-external-secret", k.fanOut, pintle.OwnStatus())
	pintle.When[api.SecretStore](c).Reconcile("store", checkStore[api.SecretStore](k, api.KindStore), pintle.OwnStatus(), checkers)
	pintle.When[api.ClusterSecretStore](c).
		Reconcile("cluster-store", checkStore[api.ClusterSecretStore](k, api.KindClusterStore), pintle.OwnStatus(), checkers)
	pushes := pintle.When[api.PushSecret](c)
	pushes.Where(func(p *api.PushSecret) bool { return !deletesRemote(p) }).Reconcile("push", k.push, pintle.OwnStatus(), workers)
	pushes.Where(deletesRemote).Reconcile("push-and-delete", k.push, pintle.OwnStatus(), workers).
		Finalize(k.unpush, pintle.FinalizerName(api.PushFinalizer))

	forgetOnDelete[api.ExternalSecret](k, c, "external-secret")
	forgetOnDelete[api.ClusterExternalSecret](k, c, "cluster-external-secret")
	forgetOnDelete[api.PushSecret](k, c, "push")
	forgetOnDelete[api.SecretStore](k, c, "store")
	forgetOnDelete[api.ClusterSecretStore](k, c, "cluster-store")
	k.releaseFinalizers(c)
	c.Go("sweep", k.sweep)
	return errors.Join(app.Metrics().Register(newCollector(k.memory)), app.Metrics().Register(k.pool.Calls))
}

func forgetOnDelete[T api.Kind](k *controller, c *pintle.Capability, name string) {
	pintle.When[T](c).On(pintle.Delete).Watch("forget-"+name, func(_ context.Context, e *pintle.Event[T]) error {
		uid := api.Object(*e.Object).UID
		k.gate.Leave(uid)
		k.outages.Leave(uid, false)
		k.pool.Forget(uid)
		k.memory.forget(uid)
		return nil
	}, pintle.Workers(1))
}

// sweep drops idle clients, and everything when the leadership ends, since another replica then takes over.
func (k *controller) sweep(ctx context.Context) error {
	const idle = 25 * time.Hour
	for {
		select {
		case now := <-time.After(time.Hour):
			k.pool.Sweep(now.Add(-idle))
		case <-ctx.Done():
			k.pool.Sweep(time.Now())
			k.gate.Clear()
			k.outages.Clear()
			k.memory.clear()
			return nil
		}
	}
}

// ended gives up what a run held, unless it is to be woken. If the store was unavailable, the object waits for it.
func (s *sources) ended(m *record, wake func(), err error) {
	if errors.Is(err, errQueued) {
		return
	}
	s.memory.endErrand(m)
	s.gate.Leave(m.uid)
	if errors.Is(err, provider.ErrTemporary) {
		s.outages.Join(m.uid, s.lane(), wake)
	} else {
		s.outages.Leave(m.uid, err == nil && s.asked)
	}
}

// failed reports an error in the status, and asks for the retry. The delay is kept
// here and not by the queue, since waiting at the gate would reset the queue's.
func failed[T api.Kind](ctx context.Context, r *pintle.Run[T], status *api.Status, m *record, reason, event string, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	before := status.Ready()
	status.SetReady(false, reason, pintle.Redact(ctx, err.Error()))
	if before != status.Ready() {
		r.Warning(event, "%s", err)
		pintle.Logger(ctx).Warn("it failed, and will be retried", "error", err.Error())
	}
	r.RequeueAfter(m.backOff())
	return pintle.Wait(reason, "%s", err)
}
