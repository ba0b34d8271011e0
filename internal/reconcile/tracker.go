package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/kube"
	"github.com/pintle-dev/pintle/internal/queue"
)

// tracker knows what the last run of each key read, and queues the key when that changes.
//
// A run gathers its reads by itself. When it ends they are entered here and then compared with the
// caches once more, so a change that comes before the entry is found by that comparison, and one
// that comes after it by its event. An event for a version that the run already saw does nothing,
// which is why a run's own writes do not repeat it.
type tracker struct {
	*term
	mu     sync.Mutex
	feeds  map[caches.Source]*feed
	byKey  map[key]*reads
	serial int
	closed bool
}

// feed is one informer, and who depends on what in it.
type feed struct {
	source       caches.Source
	name         string
	informer     *informer.Informer
	subscription *informer.Subscription
	holders      int

	objects map[key]map[key]string                                  // object, dependant, the version seen or "" for a miss
	lists   map[*informer.Index]map[string]map[key][]informer.Query // index or nil, its value, dependant
	blocked map[key]struct{}                                        // dependants that found it unable to answer
}

// reads is what one run saw.
type reads struct {
	feeds   []*feed
	objects []objectRead
	lists   []listRead
	blocked []listRead // for a Get, the query holds only its namespace
}

type objectRead struct {
	feed    *feed
	object  key
	version string
}

type listRead struct {
	feed  *feed
	query informer.Query
}

func newTracker(t *term) *tracker {
	return &tracker{term: t, feeds: map[caches.Source]*feed{}, byKey: map[key]*reads{}}
}

// hold counts one more user of a source, and starts its informer for the first.
func (t *tracker) hold(source caches.Source) (*feed, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errRunOver
	}
	f := t.feeds[source]
	if f == nil {
		t.serial++
		f = &feed{
			source: source, name: fmt.Sprintf("%s, through %s (%d)", t.ID, source.Handle, t.serial), objects: map[key]map[key]string{},
			lists: map[*informer.Index]map[string]map[key][]informer.Query{}, blocked: map[key]struct{}{},
		}
		scope := t.filter.scope
		if source.Handle != nil {
			scope = source.Scope(t.env)
		} else {
			f.name = t.ID + ", for its groups"
		}
		var err error
		if f.informer, err = t.informers.Acquire(f.name, scope); err != nil {
			return nil, err
		}
		f.subscription = f.informer.Subscribe(f.name, informer.Handler{
			OnEvent: func(_ context.Context, e informer.Event) error { t.onEvent(f, e); return nil },
			OnState: func(informer.State, error) { t.onState(f) },
		})
		t.feeds[source] = f
	}
	f.holders++
	return f, nil
}

func (t *tracker) onEvent(f *feed, e informer.Event) {
	object := keyOf(cmp.Or(e.New, e.Old))
	t.mu.Lock()
	defer t.mu.Unlock()
	dependants := f.objects[object]
	for dependant, seen := range dependants {
		if outdates(e, seen) {
			t.queue.Add(dependant, queue.Changed)
		}
	}
	if e.New == nil {
		return
	}
	// What a list returned is among its dependant's objects. This finds what it would return now.
	for index, byValue := range f.lists {
		values := []string{""}
		if index != nil {
			values, _ = index.Values(e.New)
		}
		for _, value := range values {
			for dependant, queries := range byValue[value] {
				selects := func(q informer.Query) bool { q.Index = nil; return caches.Selects(q, e.New) }
				if _, known := dependants[dependant]; !known && slices.ContainsFunc(queries, selects) {
					t.queue.Add(dependant, queue.Changed)
				}
			}
		}
	}
}

func outdates(e informer.Event, seen string) bool {
	if e.New == nil {
		return seen != ""
	}
	return seen == "" || caches.Newer(e.New.ResourceVersion(), seen)
}

// onState looks again at each dependant that could not read, outside the lock since a read may wait.
func (t *tracker) onState(f *feed) {
	t.mu.Lock()
	blocked := map[key][]listRead{}
	for dependant := range f.blocked {
		blocked[dependant] = t.byKey[dependant].blocked
	}
	t.mu.Unlock()
	for dependant, attempts := range blocked {
		if slices.ContainsFunc(attempts, listRead.answers) {
			t.queue.Add(dependant, queue.Changed)
		}
	}
}

// answers reports whether the informer can answer now. It never waits.
func (l listRead) answers() bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if l.query.Namespace == "" {
		return l.feed.informer.Status().State == informer.Ready
	}
	_, err := l.feed.informer.Get(ctx, l.query.Namespace, cmp.Or(l.feed.source.Name, "any"))
	return err == nil || kube.IsNotFound(err)
}

// forget stops events for a key's last reads, and returns them. Their informers stay until release.
func (t *tracker) forget(k key) *reads {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byKey[k]
	if r == nil {
		return &reads{}
	}
	delete(t.byKey, k)
	for _, o := range r.objects {
		if delete(o.feed.objects[o.object], k); len(o.feed.objects[o.object]) == 0 {
			delete(o.feed.objects, o.object)
		}
	}
	for _, l := range r.lists {
		byValue := l.feed.lists[l.query.Index]
		if delete(byValue[l.query.Value], k); len(byValue[l.query.Value]) == 0 {
			delete(byValue, l.query.Value)
		}
		if len(byValue) == 0 {
			delete(l.feed.lists, l.query.Index)
		}
	}
	for _, l := range r.blocked {
		delete(l.feed.blocked, k)
	}
	return r
}

// release stops the informers that nothing else uses.
func (t *tracker) release(r *reads) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range r.feeds {
		if f.holders--; f.holders == 0 && !t.closed {
			f.stop()
			delete(t.feeds, f.source)
		}
	}
}

func (f *feed) stop() {
	f.subscription.Stop()
	f.informer.Release(f.name)
}

func (t *tracker) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, f := range t.feeds {
		f.stop()
	}
}

// commit makes r what the key depends on, and queues the key if that has changed already.
func (t *tracker) commit(ctx context.Context, k key, r *reads) {
	if len(r.feeds) == 0 {
		return
	}
	t.mu.Lock()
	t.byKey[k] = r
	for _, o := range r.objects {
		entry(o.feed.objects, o.object)[k] = o.version
	}
	for _, l := range r.lists {
		queries := entry(entry(l.feed.lists, l.query.Index), l.query.Value)
		queries[k] = append(queries[k], l.query)
	}
	for _, l := range r.blocked {
		l.feed.blocked[k] = struct{}{}
	}
	t.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if t.outdated(ctx, k, r) {
		t.queue.Add(k, queue.Changed)
	}
}

// outdated counts a cache that cannot tell as changed: the next run then finds it blocked, and waits for it.
func (t *tracker) outdated(ctx context.Context, k key, r *reads) bool {
	for _, o := range r.objects {
		item, err := o.feed.informer.Get(ctx, o.object.Namespace, o.object.Name)
		switch {
		case err == nil:
			if o.version == "" || caches.Newer(item.ResourceVersion(), o.version) {
				return true
			}
		case o.version != "" || !kube.IsNotFound(err) && !errors.Is(err, informer.ErrOutOfScope):
			return true
		}
	}
	for _, l := range r.lists {
		items, err := l.feed.informer.List(ctx, l.query)
		t.mu.Lock()
		joined := slices.ContainsFunc(items, func(item *informer.Item) bool {
			_, known := l.feed.objects[keyOf(item)][k]
			return !known
		})
		t.mu.Unlock()
		if joined || isBlocked(err) {
			return true
		}
	}
	return slices.ContainsFunc(r.blocked, listRead.answers)
}

func isBlocked(err error) bool {
	_, blocked := errors.AsType[*informer.StateError](err)
	return blocked
}

func entry[K, J comparable, V any](outer map[K]map[J]V, k K) map[J]V {
	if outer[k] == nil {
		outer[k] = map[J]V{}
	}
	return outer[k]
}
