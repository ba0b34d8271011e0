package due

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// External returns when an ExternalSecret's next periodic refresh is, or the zero time for never.
// refreshBy is the end of its lease, if it has one, and does not wait for a window.
func External(spec *api.ExternalSpec, uid types.UID, last, refreshBy time.Time) time.Time {
	if spec.RefreshPolicy != api.Periodic || spec.Once() {
		return time.Time{}
	}
	next := After(last, spec.RefreshInterval.Value(), seedOf(uid, spec.Generates()))
	if now := time.Now(); !next.After(now) {
		if again, blocked := Blocked(spec.SyncWindows, now); blocked {
			next = again
		}
	}
	if !refreshBy.IsZero() && refreshBy.Before(next) {
		next = slices.MaxFunc([]time.Time{refreshBy, last.Add(time.Second)}, time.Time.Compare)
	}
	return next
}

// Follows reports whether an ExternalSecret may be synced now, ahead of its refresh, because something that it uses has changed.
// That is so only where a refresh would bring the same change later.
func Follows(spec *api.ExternalSpec) bool {
	_, blocked := Blocked(spec.SyncWindows, time.Now())
	return spec.RefreshPolicy == api.Periodic && !spec.Once() && !spec.Generates() && !blocked
}

// Push returns when a PushSecret's next refresh is. Its interval is not 0.
func Push(spec *api.PushSpec, uid types.UID, last time.Time) time.Time {
	return After(last, spec.RefreshInterval.Value(), seedOf(uid, spec.Selector.Generator != nil))
}

// seedOf keeps a generated value from being replaced early.
func seedOf(uid types.UID, generates bool) string {
	if generates {
		return ""
	}
	return string(uid)
}
