package controller

import (
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/due"
)

// cause is why a sync is needed.
type cause string

const (
	noCause  cause = ""
	first    cause = "it is new"
	edited   cause = "it was edited"
	damaged  cause = "its target is missing or was changed"
	newInput cause = "a store, a credential or a template changed"
	retry    cause = "the last sync failed"
	periodic cause = "its refresh is due"
)

func (e *external) cause(found inspection) cause {
	policy, wasMissing := e.spec.Target.CreationPolicy, strings.HasSuffix(e.status.Ready().Reason, string(absent))
	valid := found.intact && !wasMissing || policy == api.Orphan || policy == api.None || policy == api.Merge && !found.exists && wasMissing
	repeatable := due.Follows(e.spec)
	next := e.nextRefresh(found.refreshBy)
	switch {
	case e.status.SyncedResourceVersion == "":
		return first
	case e.status.SyncedResourceVersion != e.version && !e.spec.Once():
		return edited
	case !valid:
		return damaged
	case repeatable && e.status.Ready().Status != "True":
		return retry
	case repeatable && e.record.inputs != "" && e.record.inputs != e.sources.version():
		return newInput
	case !next.IsZero() && !next.After(time.Now()):
		e.memory.measure(e.record, func(m *measures) { m.due = next })
		return periodic
	}
	return noCause
}

// nextRefresh is zero for never.
func (e *external) nextRefresh(refreshBy time.Time) time.Time {
	return due.External(e.spec, e.run.Object.UID, e.record.lastSync(e.status.RefreshTime), refreshBy)
}

func (e *external) schedule(refreshBy time.Time) {
	next := e.nextRefresh(refreshBy)
	if !next.IsZero() {
		e.run.RequeueAfter(time.Until(next))
	}
	e.memory.measure(e.record, func(m *measures) { m.due = next })
}
