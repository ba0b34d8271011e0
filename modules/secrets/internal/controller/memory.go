package controller

import (
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// record is what one object's runs hand on. Losing it costs a read of the target, and no write.
// Its texts are copies, since one that was decoded keeps a kilobyte of its neighbours in memory.
type record struct {
	uid     types.UID
	pushing sync.Mutex // the two reconcilers of PushSecrets can overlap when the policy changes

	failures int
	synced   time.Time // status.refreshTime has only whole seconds
	// inputs is the versions of the stores, credentials and templates of the last sync.
	inputs string
	// rendered is a hash of all that the target was last rendered from.
	rendered string
	target   knownTarget
	// repaidAt is when the recent repairs of the target will have been forgiven.
	repaidAt time.Time

	// leaseDue is when a PushSecret's issued credentials must be replaced.
	leaseDue time.Time
	journal  journal

	// These are guarded by memory.mu.
	errand *errand
	// lastErrand is closed when the latest errand has ended, even if it was dropped.
	lastErrand chan struct{}
	measures
}

type measures struct {
	kind, namespace, name string
	calls, errors         int
	ready                 string
	took                  time.Duration
	due                   time.Time
}

func copyOf[T ~string](text T) T { return T(strings.Clone(string(text))) }

func (m *record) backOff() time.Duration {
	m.failures++
	return wait.Jitter(min(time.Second<<min(m.failures-1, 9), 7*time.Minute), 0.1)
}

// lastSync returns the zero time if there was none.
func (m *record) lastSync(recorded *metav1.Time) time.Time {
	if recorded == nil || m.synced.After(recorded.Time) {
		return m.synced
	}
	return recorded.Time
}

// memory holds the records.
type memory struct {
	mu      sync.Mutex
	records map[types.UID]*record
}

func (all *memory) of(uid types.UID) *record {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.records[uid] == nil {
		uid = copyOf(uid)
		all.records[uid] = &record{uid: uid}
	}
	return all.records[uid]
}

func (all *memory) measure(m *record, change func(*measures)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change(&m.measures)
}

// attempt is what one run did. One that only waited made none.
type attempt struct {
	made    bool
	began   time.Time
	outcome error
}

// observe notes for the metrics how an object stands after a run.
func (all *memory) observe(m *record, kind string, meta *metav1.ObjectMeta, status *api.Status, a attempt) {
	all.measure(m, func(now *measures) {
		now.kind, now.namespace, now.name, now.ready = kind, copyOf(meta.Namespace), copyOf(meta.Name), copyOf(status.Ready().Status)
		if a.made || a.outcome != nil {
			now.calls, now.took = now.calls+1, time.Since(a.began)
		}
		if a.outcome != nil {
			now.errors++
		}
	})
}

func (all *memory) forget(uid types.UID) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if m := all.records[uid]; m != nil {
		m.dropErrand()
		delete(all.records, uid)
	}
}

func (all *memory) clear() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, m := range all.records {
		m.dropErrand()
	}
	clear(all.records)
}
