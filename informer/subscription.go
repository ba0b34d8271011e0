package informer

import (
	"container/list"
	"context"
	"sync"
)

// EventType says what happened to an object.
type EventType string

// The types of event.
const (
	Added   EventType = "Added"
	Updated EventType = "Updated"
	// Deleted means that the object no longer exists. A delete that happened
	// while the watch was down is reported too.
	Deleted EventType = "Deleted"
	// LeftScope means that the object may live on: it or its namespace stopped
	// matching a selector, or its kind is no longer served.
	LeftScope EventType = "LeftScope"
)

// Event is a change to one object.
type Event struct {
	Type EventType
	// Old is nil for Added. For Deleted and LeftScope it is the last cached state.
	Old *Item
	// New is nil for Deleted and LeftScope.
	New *Item
	// Initial marks the Added of an object that was there already when the
	// subscription began, or when its namespace joined the scope.
	Initial bool
}

// Handler receives a subscription's calls, one at a time. Either function may be nil.
type Handler struct {
	// OnEvent runs after the cache has changed, so a read in it sees that change
	// or a later one. Each object's events come in order. Updates that wait for
	// the handler merge into one, from the oldest Old to the newest New; so a
	// read may have seen a state that no event shows.
	//
	// After an error the event is offered again, with backoff, while other
	// objects' events go on. A panic is logged and the event dropped. ctx ends
	// with the subscription.
	OnEvent func(ctx context.Context, e Event) error
	// OnState runs once at first, and after any namespace of the scope has
	// changed state, with the scope's State and Err as in [Status]. These can be
	// the same as last time, as when one of two Forbidden namespaces recovers.
	OnState func(State, error)
}

// Subscription delivers an informer's events to one handler. It has a goroutine
// only while there is something to deliver.
//
// What waits for a slow handler is bounded by the number of objects: beyond
// 4,096 waiting removals, an object that comes and goes unheard of is dropped.
type Subscription struct {
	informer *Informer
	name     string
	handler  Handler
	ctx      context.Context
	cancel   context.CancelFunc

	mu      sync.Mutex
	backlog map[objectKey]*backlog
	// queue holds the backlogs that are due, oldest first.
	queue      list.List
	removals   int
	stateDirty bool
	delivering bool
	// replaying counts Initial events not yet offered; replayed is closed at zero.
	replaying int
	replayed  chan struct{}
}

// Subscribe replays the cached objects to a handler as Initial events, and then
// delivers changes until the subscription or the informer stops. Subscribing
// twice under one name counts once: the second call returns the first's
// subscription and ignores its handler. The name also appears in logs.
func (inf *Informer) Subscribe(name string, handler Handler) *Subscription {
	inf.mu.Lock()
	defer inf.mu.Unlock()
	if sub := inf.subscriptions[name]; sub != nil {
		return sub
	}
	sub := &Subscription{informer: inf, name: name, handler: handler}
	sub.ctx, sub.cancel = context.WithCancel(context.Background())
	if inf.streams == nil {
		sub.cancel()
		return sub
	}
	if inf.subscriptions == nil {
		inf.subscriptions = map[string]*Subscription{}
	}
	inf.subscriptions[name] = sub
	for _, s := range inf.streams {
		s.attach(sub)
	}
	sub.stateChanged()
	return sub
}

// Stop ends the subscription and drops what waits. It does not wait for a call
// that is under way, so a handler may stop itself.
func (sub *Subscription) Stop() {
	sub.informer.mu.Lock()
	defer sub.informer.mu.Unlock()
	sub.informer.unsubscribeLocked(sub)
}

func (inf *Informer) unsubscribeLocked(sub *Subscription) {
	if inf.subscriptions[sub.name] != sub {
		return
	}
	delete(inf.subscriptions, sub.name)
	for _, s := range inf.streams {
		s.detach(sub, "")
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	sub.cancel()
	for _, b := range sub.backlog {
		if b.retry != nil {
			b.retry.Stop()
		}
	}
	sub.backlog = nil
	sub.queue.Init()
}

// Synced reports whether the scope is Ready and the handler has been offered every Initial event.
func (sub *Subscription) Synced() bool {
	if worst, _ := sub.informer.survey(); worst != nil {
		return false
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.replaying == 0 && sub.ctx.Err() == nil
}

// Wait returns nil once Synced holds. It fails as [Informer.Wait] does.
func (sub *Subscription) Wait(ctx context.Context) error {
	if err := sub.informer.Wait(ctx); err != nil {
		return err
	}
	sub.mu.Lock()
	replayed := sub.replayed
	sub.mu.Unlock()
	if replayed != nil {
		select {
		case <-replayed:
		case <-sub.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if sub.ctx.Err() != nil {
		return sub.informer.stoppedError()
	}
	return nil
}
