package reconcile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/kube"
	"github.com/pintle-dev/pintle/internal/queue"
)

var errRunOver = errors.New("the reconcile that this call belongs to is over")

// Run is one reconcile of one key. A handler may use it from several goroutines.
type Run struct {
	reconciler *reconciler
	key        key
	subject    *subject        // nil for a group
	ctx        context.Context // for events
	secrets    kube.Secrets

	mu       sync.Mutex
	over     bool
	reads    reads
	seen     map[seenKey]int // into reads.objects
	after    time.Duration
	timed    bool
	blind    bool // it waits for something that no watch will announce
	pruneAll bool
	kept     map[childKey]bool
	used     []caches.Source // the sources of its children
}

type seenKey struct {
	feed   *feed
	object key
}

type runKey struct{}

// RunOf returns the run that a handler's context belongs to.
func RunOf(ctx context.Context) *Run {
	r, _ := ctx.Value(runKey{}).(*Run)
	return r
}

// FieldManager names the writer in managedFields: the reconciler that ctx belongs to, or else the capability.
func FieldManager(ctx context.Context, c *decl.Capability) string {
	if r := RunOf(ctx); r != nil {
		return r.reconciler.manager
	}
	return managerName(c.App.Name + "/" + c.Name)
}

func managerName(name string) string {
	const limit = 128
	if len(name) > limit {
		return name[:limit-17] + "-" + digest(name)[:16]
	}
	return name
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		h.Write(append([]byte(part), 0))
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// RequeueAfter asks for a run after d.
func (r *Run) RequeueAfter(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.timed || d < r.after {
		r.after, r.timed = d, true
	}
}

// PruneAll allows pruning although nothing was applied or kept.
func (r *Run) PruneAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pruneAll = true
}

// Waker returns a function that queues the key. It does not keep the run in memory.
func (r *Run) Waker() func() {
	q, k := r.reconciler.queue, r.key
	return func() { q.Add(k, queue.Changed) }
}

// Unwatchable implements caches.Tracker.
func (r *Run) Unwatchable() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blind = true
}

// Hold implements caches.Tracker.
func (r *Run) Hold(s caches.Source) (*informer.Informer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over {
		return nil, errRunOver
	}
	if f := r.feedOf(s); f != nil {
		return f.informer, nil
	}
	f, err := r.reconciler.tracker.hold(s)
	if err != nil {
		return nil, err
	}
	r.reads.feeds = append(r.reads.feeds, f)
	return f.informer, nil
}

func (r *Run) feedOf(s caches.Source) *feed {
	if i := slices.IndexFunc(r.reads.feeds, func(f *feed) bool { return f.source == s }); i >= 0 && !r.over {
		return r.reads.feeds[i]
	}
	return nil
}

// Got implements caches.Tracker.
func (r *Run) Got(s caches.Source, namespace, name string, item *informer.Item, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch f, object := r.feedOf(s), (key{Namespace: namespace, Name: name}); {
	case f == nil:
	case err == nil:
		r.saw(f, object, item.ResourceVersion(), false)
	case kube.IsNotFound(err) || errors.Is(err, informer.ErrOutOfScope):
		r.saw(f, object, "", false)
	default:
		r.reads.blocked = append(r.reads.blocked, listRead{f, informer.Query{Namespace: namespace}})
	}
}

// Listed implements caches.Tracker.
func (r *Run) Listed(s caches.Source, query informer.Query, items []*informer.Item, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.feedOf(s)
	if f == nil {
		return
	}
	if isBlocked(err) {
		r.reads.blocked = append(r.reads.blocked, listRead{f, query})
		return
	}
	query.Namespace, query.Value = strings.Clone(query.Namespace), strings.Clone(query.Value)
	r.reads.lists = append(r.reads.lists, listRead{f, query})
	for _, item := range items {
		r.saw(f, keyOf(item), item.ResourceVersion(), false)
	}
}

// wrote records the version that the run's own write made, so that its event is no news.
func (r *Run) wrote(s caches.Source, object key, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.feedOf(s); f != nil {
		r.saw(f, object, version, true)
	}
}

// Changed implements caches.Tracker. It adds no dependency on an object that the run did not read.
func (r *Run) Changed(s caches.Source, namespace, name, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f, object := r.feedOf(s), key{Namespace: namespace, Name: name}
	if _, read := r.seen[seenKey{f, object}]; f != nil && (read || slices.ContainsFunc(r.reads.lists, func(l listRead) bool { return l.feed == f })) {
		r.saw(f, object, version, true)
	}
}

// Created repeats a run that missed an object and then created it. The object's arrival would do that,
// but if it is deleted before the run ends, the caches show the same miss as before.
func Created(ctx context.Context, kind schema.GroupKind, namespace, name string) {
	r := RunOf(ctx)
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.reads.feeds {
		i, read := r.seen[seenKey{f, key{Namespace: namespace, Name: name}}]
		if read && r.reads.objects[i].version == "" && f.source.Resource.GVK().GroupKind() == kind {
			r.reconciler.queue.Add(r.key, queue.Changed)
		}
	}
}

// saw keeps the first version that was read, since the run may have acted on it.
func (r *Run) saw(f *feed, object key, version string, replace bool) {
	i, known := r.seen[seenKey{f, object}]
	switch {
	case !known:
		// These outlive the run, and a decoded string would keep its neighbours in memory.
		object, version = key{Namespace: strings.Clone(object.Namespace), Name: strings.Clone(object.Name)}, strings.Clone(version)
		r.seen[seenKey{f, object}] = len(r.reads.objects)
		r.reads.objects = append(r.reads.objects, objectRead{f, object, version})
	case replace:
		r.reads.objects[i].version = version
	}
}

func (r *Run) hide(text string) string { return r.secrets.Hide(text) }

// sawOwnWrites is for a run that also read its own object through a handle: its status is no news to it.
func (r *Run) sawOwnWrites() {
	if r.subject == nil {
		return
	}
	from, to := r.subject.item.ResourceVersion(), r.subject.settledVersion()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.reads.feeds {
		i, read := r.seen[seenKey{f, r.key}]
		if !read || f.source.Resource.GVK().GroupKind() != r.subject.item.Kind().GroupKind() {
			continue
		}
		if seen := &r.reads.objects[i].version; *seen != "" && !caches.Newer(from, *seen) && caches.Newer(to, *seen) {
			*seen = to
		}
	}
}

// end refuses further calls, and returns what the run read.
func (r *Run) end() *reads {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.over = true
	return new(r.reads)
}
