package informer

import (
	"context"
	"fmt"
)

// A follower keeps an informer's streams in step with its namespace selector.
type follower struct {
	owner        string
	namespaces   *Informer
	subscription *Subscription
}

// followNamespacesLocked needs Manager.mu, which also holds the handler back
// until the informer is complete.
func (inf *Informer) followNamespacesLocked() {
	m := inf.manager
	// The selector was parsed when the informer's own scope was compiled.
	scope, _ := Scope{Kind: namespaceKind, Plural: "namespaces", Labels: inf.scope.NamespaceSelector, MetadataOnly: true}.compile()
	m.followers++
	f := &follower{owner: fmt.Sprintf("informer %d: %s", m.followers, inf.scope)}
	f.namespaces = m.acquireLocked(f.owner, scope)
	inf.follower = f
	f.subscription = f.namespaces.Subscribe(f.owner, Handler{
		OnEvent: func(_ context.Context, e Event) error {
			switch e.Type {
			case Added:
				inf.join(e.New.Name())
			case Deleted, LeftScope:
				inf.leave(e.Old.Name(), e.Type)
			}
			return nil
		},
		OnState: func(State, error) {
			inf.mu.RLock()
			defer inf.mu.RUnlock()
			for _, sub := range inf.subscriptions {
				sub.stateChanged()
			}
		},
	})
}

// state returns why the set of namespaces cannot be trusted, or nil.
func (f *follower) state() *StateError {
	if worst, _ := f.namespaces.survey(); worst != nil {
		return worst
	}
	if !f.subscription.Synced() {
		return &StateError{State: Syncing, Kind: namespaceKind}
	}
	return nil
}

func (inf *Informer) join(namespace string) {
	inf.manager.mu.Lock()
	defer inf.manager.mu.Unlock()
	inf.mu.Lock()
	defer inf.mu.Unlock()
	if inf.streams == nil || inf.streams[namespace] != nil {
		return
	}
	s := inf.manager.openStreamLocked(inf.scope, namespace)
	inf.streams[namespace] = s
	for _, sub := range inf.subscriptions {
		s.attach(sub)
	}
}

// leave drops a namespace. Its objects went the way that it did: a namespace
// is deleted only once it is empty.
func (inf *Informer) leave(namespace string, how EventType) {
	inf.manager.mu.Lock()
	defer inf.manager.mu.Unlock()
	inf.mu.Lock()
	defer inf.mu.Unlock()
	s := inf.streams[namespace]
	if s == nil {
		return
	}
	delete(inf.streams, namespace)
	for _, sub := range inf.subscriptions {
		s.detach(sub, how)
	}
	inf.manager.closeStreamLocked(s)
}
