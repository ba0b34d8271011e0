package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
	"github.com/pintle-dev/pintle/modules/secrets/internal/keys"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

// A target that others keep changing is repaired repairBurst times at once, and then once in each repairEvery.
const (
	repairBurst = 12
	repairEvery = 5 * time.Second
)

// external is one run of an ExternalSecret.
type external struct {
	*sources
	run     *pintle.Run[api.ExternalSecret]
	spec    *api.ExternalSpec
	status  *api.Status
	record  *record
	target  *target
	version string
	began   time.Time // when the providers were asked, which may be in an earlier run
}

func (k *controller) syncExternal(ctx context.Context, r *pintle.Run[api.ExternalSecret]) error {
	o, start := r.Object, time.Now()
	spec, problems := k.pool.External(o.Spec)
	e := &external{sources: k.sourcesIn(o.Namespace), run: r, spec: spec, status: &o.Status, record: k.memory.of(o.UID)}
	e.version = api.SchemeOf(&o.Status, o.APIVersion).SyncedVersion(&o.ObjectMeta)
	err := problems.Err()
	defer func() { e.ended(e.record, r.Waker(), err) }()
	if err == nil {
		e.addExternal(ctx, spec)
	} else {
		e.foreign = e.servedByAnother(ctx, spec)
	}
	if e.foreign {
		k.memory.forget(o.UID)
		return nil
	}
	if err == nil {
		err = e.reconcile(ctx)
	}
	var outcome error
	if err != nil && !errors.Is(err, errQueued) {
		outcome = failed(ctx, r, e.status, e.record, e.noun()+"SyncedError", "UpdateFailed", err)
		if isClusterTrouble(err) && !spec.Generates() { // each attempt of a generator may take out a lease
			r.RequeueAfter(troubleRetry())
		}
	}
	k.memory.observe(e.record, "ExternalSecret", &o.ObjectMeta, e.status, attempt{e.asked, cmp.Or(e.began, start), outcome})
	return outcome
}

func (e *external) noun() string {
	if e.spec.Target.Manifest != nil {
		return "Resource"
	}
	return "Secret"
}

func (e *external) reconcile(ctx context.Context) error {
	e.target = e.newTarget(e.run.Object, e.spec, &e.record.target)
	// A password that an earlier ExternalSecret of this name made once is not made again.
	adopting := e.status.SyncedResourceVersion == "" && e.spec.Once() && e.spec.Generates()
	wait := max(0, time.Until(e.record.repaidAt)) - (repairBurst-1)*repairEvery
	found, err := e.target.inspect(ctx, adopting, wait <= 0)
	if err != nil {
		return err
	}
	if found.relabelled {
		e.chargeRepair()
	}
	if !found.exists && e.spec.Target.CreationPolicy == api.Merge && e.target.generic {
		e.run.RequeueAfter(15 * time.Second) // it has no label yet, so no watch will announce it
	}
	if adopting && found.adopted {
		e.succeed(written)
	}

	why := e.cause(found)
	switch {
	case why == noCause:
		// A refresh that failed, and may not be tried again until its window, goes on showing.
		_, waitsForWindow := due.Blocked(e.spec.SyncWindows, time.Now())
		if e.status.Ready().Status != "True" && !waitsForWindow {
			e.setReady(written)
		}
		e.record.failures, e.record.inputs = 0, e.sources.version()
		e.schedule(found.refreshBy)
		return nil
	case why == damaged && wait > 0:
		e.run.RequeueAfter(wait)
		return fmt.Errorf("something else keeps changing the %s, so it is repaired only every %s", e.target, repairEvery)
	case e.broken != nil || e.notReady != nil:
		return cmp.Or(e.broken, e.notReady)
	case e.pending:
		return nil // the store's first status wakes it
	}
	urgent := (why == first || why == edited || why == damaged) && e.record.failures == 0
	if !e.gate.Enter(e.record.uid, e.lane(), urgent, e.run.Waker()) {
		return errQueued
	}
	pintle.Logger(ctx).Debug("syncing", "because", string(why))
	return e.sync(ctx, why, found)
}

func (e *external) chargeRepair() {
	e.record.repaidAt = time.Now().Add(max(0, time.Until(e.record.repaidAt)) + repairEvery)
}

// result is how a sync ended, spelled as in the reason of the Ready condition.
type result string

const (
	written result = "Synced"
	deleted result = "Deleted"
	absent  result = "Missing"
)

func (e *external) sync(ctx context.Context, why cause, found inspection) error {
	start := time.Now()
	since := start
	if why == first || why == periodic {
		since = start.Add(-min(stores.ShareFor, cmp.Or(e.spec.RefreshInterval.Value()/2, stores.ShareFor)))
	}
	retrieve := func(ctx context.Context) (retrieved, error) {
		read, err := e.retrieve(ctx, e.spec, since)
		read.began = start
		return read, err
	}
	purpose := e.version + e.sources.version()
	read, err := e.memory.await(ctx, e.record, purpose, e.run.Waker(), e.waitingForReads, func() (work, error) { return retrieve, nil })
	e.asked, e.began = !errors.Is(err, errQueued), read.began
	if err != nil {
		return err
	}
	pintle.MarkSecret(ctx, slices.Collect(maps.Values(read.values))...)
	for _, entry := range read.missing {
		e.run.Event("MissingProviderSecret", "%s does not exist in the provider", entry)
	}
	values, refreshBy := read.values, read.refreshBy
	ended, err := e.apply(ctx, values, why, found, refreshBy)
	if err != nil {
		return err
	}
	// The old target goes only once there is a new one.
	if why != first && api.SpecEdited(&e.run.Object.ObjectMeta, e.status) && (found.exists || e.target.wrote) {
		if err := e.target.removeFormer(ctx); err != nil {
			return err
		}
	}
	e.succeed(ended)
	e.schedule(refreshBy)
	return nil
}

func (e *external) apply(ctx context.Context, values keys.Values, why cause, found inspection, refreshBy time.Time) (result, error) {
	t := e.spec.Target
	switch {
	case len(values) == 0 && t.DeletionPolicy == api.Delete:
		if t.CreationPolicy != api.Owner {
			return "", errors.New("the provider has no values, and deletionPolicy Delete needs creationPolicy Owner")
		}
		removed, err := e.target.remove(ctx)
		if removed {
			e.run.Event("Deleted", "the %s was deleted, since the provider has no values", e.target)
		}
		return deleted, err
	case len(values) == 0 && t.DeletionPolicy == api.Retain, t.CreationPolicy == api.None:
		return written, nil
	case !found.exists && t.CreationPolicy == api.Merge:
		return absent, nil
	}
	// Some functions give another result each time, so the same inputs are not rendered again.
	from := api.Hash(fmt.Sprint(e.version, e.versions, refreshBy, api.HashData(values)))
	if found.intact && e.record.rendered == from {
		return written, nil
	}
	content := &render.Result{Data: values, Labels: e.inherited(e.run.Object.Labels), Annotations: e.inherited(e.run.Object.Annotations)}
	if t.Template != nil {
		var err error
		if content, err = render.Target(ctx, t.Template, values, e.sources, e.target.generic); err != nil {
			return "", err
		}
		pintle.MarkSecret(ctx, slices.Collect(maps.Values(content.Data))...)
	}
	if !refreshBy.IsZero() {
		content.Annotations[api.RefreshBy] = refreshBy.UTC().Format(time.RFC3339Nano)
	}
	if err := e.target.write(ctx, content, found.exists); err != nil {
		return "", err
	}
	e.record.rendered = from
	if e.target.wrote && why == damaged {
		e.chargeRepair()
	}
	if e.target.wrote && why != first {
		e.run.Event("Updated", "the %s was written: %s", e.target, why)
	}
	return written, nil
}

// inherited returns the labels or annotations that a target with no template gets.
func (e *external) inherited(from map[string]string) map[string]string {
	copied := map[string]string{}
	for key, value := range from {
		if !e.dropTracking || !isTracking(key) {
			copied[key] = value
		}
	}
	return copied
}

func isTracking(key string) bool {
	switch domain, _, _ := strings.Cut(key, "/"); domain {
	case "argocd.argoproj.io", "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io", "meta.helm.sh", "kubectl.kubernetes.io":
		return true
	}
	return key == "app.kubernetes.io/instance" || key == "app.kubernetes.io/managed-by"
}

func (e *external) succeed(r result) {
	now := time.Now()
	e.record.failures, e.record.synced, e.record.inputs = 0, now, e.sources.version()
	e.status.RefreshTime, e.status.SyncedResourceVersion = new(metav1.NewTime(now)), e.version
	if r == written && e.spec.Target.CreationPolicy != api.None {
		e.status.Binding = &api.Named{Name: e.target.name}
	}
	e.setReady(r)
}

func (e *external) setReady(r result) {
	e.status.SetReady(true, e.noun()+string(r), strings.ToLower(e.noun()+" "+string(r)))
}
