package controller

import (
	"context"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// detached copies a string that is to be kept: one that was decoded holds on to its neighbours.
func detached[S ~string](s S) S { return S(strings.Clone(string(s))) }

// memory holds what may be lost in a crash, for each object. Runs of one object never overlap,
// so an entry needs no lock of its own.
type memory[T any] struct {
	mu      sync.Mutex
	entries map[types.UID]*T
}

func (m *memory[T]) of(uid types.UID) *T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries[uid] == nil {
		if m.entries == nil {
			m.entries = map[types.UID]*T{}
		}
		m.entries[detached(uid)] = new(T)
	}
	return m.entries[uid]
}

// peek returns nil for an object that has no entry.
func (m *memory[T]) peek(uid types.UID) *T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[uid]
}

func (m *memory[T]) forget(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, uid)
}

func (m *memory[T]) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries = nil
}

// forgetAfterTerm drops all that a leader knew. Another replica will change the cluster meanwhile, and only the leader needs private keys.
func (m *module) forgetAfterTerm(ctx context.Context) error {
	<-ctx.Done()
	m.issuances.clear()
	m.paces.clear()
	m.accounts.clear()
	m.nameHolders.clear()
	m.answers.Clear()
	m.metrics.clear()
	return nil
}
