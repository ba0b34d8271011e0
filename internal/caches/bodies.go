package caches

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/env"
	"github.com/pintle-dev/pintle/internal/kube"
)

// Of Secrets, only the metadata is watched. A body is fetched when it is read, and kept
// while its version is current and someone reads it: one watch, however many names are read.
const (
	maxBodyBytes = 16 << 20
	bodyIdleTime = 5 * time.Minute
)

type bodies struct {
	mu      sync.Mutex
	entries map[bodyKey]*body
	bytes   int
}

type bodyKey struct {
	uid           types.UID
	managedFields bool
}

type body struct {
	fetching chan struct{} // a lock, so that readers of one Secret share one fetch
	// The rest is guarded by bodies.mu.
	item *informer.Item
	size int
	used bool
}

type bodiesKey struct{}

func (s Source) body(ctx context.Context, e *env.Env, header *informer.Item) (*informer.Item, error) {
	all, _ := env.Shared(e, bodiesKey{}, func() (*bodies, error) { return newBodies(e), nil })
	key := bodyKey{header.UID(), s.Handle.ManagedFields}
	entry, item := all.lookUp(key, header)
	if item != nil {
		return item, nil
	}
	select {
	case entry.fetching <- struct{}{}:
		defer func() { <-entry.fetching }()
	case <-ctx.Done(): // the reader that is fetching may have far more time
		return nil, fmt.Errorf("fetching %s: %w", header, context.Cause(ctx))
	}
	if _, item = all.lookUp(key, header); item != nil {
		return item, nil
	}
	item, size, err := s.fetch(ctx, e, header.Namespace(), header.Name(), header.ResourceVersion())
	if err == nil {
		all.keep(key, entry, item, size)
	} else if t := trackerOf(ctx); t != nil && !kube.IsNotFound(err) {
		t.Unwatchable()
	}
	return item, err
}

func newBodies(e *env.Env) *bodies {
	all := &bodies{entries: map[bodyKey]*body{}}
	ticker, closed := time.NewTicker(bodyIdleTime), make(chan struct{})
	e.OnClose(func() { close(closed) })
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				all.dropIdle()
			case <-closed:
				return
			}
		}
	}()
	return all
}

// lookUp returns the body too if it is at least as new as the header.
func (all *bodies) lookUp(key bodyKey, header *informer.Item) (*body, *informer.Item) {
	all.mu.Lock()
	defer all.mu.Unlock()
	entry := all.entries[key]
	if entry == nil {
		entry = &body{fetching: make(chan struct{}, 1)}
		all.entries[key] = entry
	}
	entry.used = true
	if entry.item == nil || Newer(header.ResourceVersion(), entry.item.ResourceVersion()) {
		return entry, nil
	}
	return entry, entry.item
}

func (all *bodies) keep(key bodyKey, entry *body, item *informer.Item, size int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.entries[key] != entry {
		return
	}
	all.bytes += size - entry.size
	entry.item, entry.size = item, size
	for other, victim := range all.entries {
		if all.bytes <= maxBodyBytes {
			break
		}
		all.bytes -= victim.size
		delete(all.entries, other)
	}
}

func (all *bodies) dropIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for key, entry := range all.entries {
		if !entry.used {
			all.bytes -= entry.size
			delete(all.entries, key)
		}
		entry.used = false
	}
}

// Newer reports whether resource version a is later than b. Versions that cannot be
// compared, as an aggregated API's may be, count as later when they differ.
func Newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	if err != nil {
		return a != b
	}
	return order > 0
}
