// Package stores turns stores into logged-in clients, shares their reads, and keeps tenants apart.
package stores

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
)

// Settings are the operator's.
type Settings struct {
	*validate.Rules
	Class   string
	Network guard.Network
	// Accounts selects the ServiceAccounts that a namespaced store may act as.
	Accounts labels.Selector
}

// Pool keeps one client for each identity.
type Pool struct {
	Settings
	*Reader
	Calls *prometheus.CounterVec

	Stores        *pintle.Reader[api.SecretStore]
	ClusterStores *pintle.Reader[api.ClusterSecretStore]
	Namespaces    *pintle.Reader[corev1.Namespace]

	mu      sync.Mutex
	entries map[types.UID]*entry
}

// NewPool declares what it reads.
func NewPool(c *pintle.Capability, settings Settings) *Pool {
	return &Pool{
		Settings: settings, Reader: newReader(c), entries: map[types.UID]*entry{},
		Calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "externalsecret_provider_api_calls_count", Help: "Operations that were sent to a provider.",
		}, []string{"provider", "call", "status"}),
		Stores:        pintle.Reads[api.SecretStore](c, pintle.AllNamespaces()),
		ClusterStores: pintle.Reads[api.ClusterSecretStore](c),
		Namespaces:    pintle.Reads[corev1.Namespace](c),
	}
}

// entry is one generation of a store.
type entry struct {
	Spec    *api.StoreSpec
	Invalid error

	generation int64
	used       time.Time // guarded by Pool.mu
	provider   string
	config     json.RawMessage

	mu sync.Mutex
	// sessions has one under "", or one for each namespace if the identity depends on that.
	sessions map[string]*Session
}

// Store is a store, or a generator that logs in as one does.
type Store struct {
	*api.Object
	*entry
}

func (s *Store) String() string { return s.Kind + " " + s.Name }

// CheckEvery is how often the store is to be checked.
func (s *Store) CheckEvery() time.Duration { return s.entry.Spec.CheckEvery }

// Parse takes a store or a VaultDynamicSecret.
func (p *Pool) Parse(o *api.Object) *Store {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[o.UID]
	if e == nil || e.generation != o.Generation {
		e = &entry{generation: o.Generation, sessions: map[string]*Session{}}
		var problems validate.Problems
		if o.Kind == api.KindStore || o.Kind == api.KindClusterStore {
			e.Spec, problems = p.Store(o)
		} else {
			var spec *api.DynamicSpec
			spec, problems = p.Dynamic(o)
			e.Spec = &api.StoreSpec{Controller: spec.Controller, RetrySettings: spec.RetrySettings, Provider: map[string]json.RawMessage{"vault": spec.Provider}}
		}
		e.Invalid = problems.Err()
		for name, config := range e.Spec.Provider {
			e.provider, e.config = name, config
		}
		p.entries[o.UID] = e
	}
	e.used = time.Now()
	return &Store{o, e}
}

// Foreign reports whether the store is another controller's.
func (p *Pool) Foreign(s *Store) bool {
	class := s.entry.Spec.Controller
	return class != "" && class != p.Class
}

// Find returns the store that an object in a namespace names.
func (p *Pool) Find(ctx context.Context, ref api.StoreRef, namespace string) (*Store, error) {
	var o *api.Object
	var err error
	if ref.Kind == api.KindClusterStore {
		o, err = Get(ctx, p.ClusterStores, ref.Kind, "", ref.Name)
	} else {
		o, err = Get(ctx, p.Stores, ref.Kind, namespace, ref.Name)
	}
	if err != nil {
		return nil, err
	}
	return p.Parse(o), nil
}

// Get reads an object of one of the module's kinds.
func Get[T api.Kind](ctx context.Context, r *pintle.Reader[T], kind, namespace, name string) (*api.Object, error) {
	found, err := r.Get(ctx, namespace, name)
	if err != nil {
		return nil, explain(kind, name, err)
	}
	o := api.Object(*found)
	o.Kind = kind
	return &o, nil
}

// ErrMissing marks an error about an object that is not in the cluster.
var ErrMissing = errors.New("does not exist")

func explain(kind, name string, err error) error {
	switch {
	case errors.Is(err, pintle.ErrNotFound):
		return fmt.Errorf("the %s %s %w", kind, name, ErrMissing)
	case errors.Is(err, pintle.ErrNotServed):
		return fmt.Errorf("the %s %s %w: its CRD is not installed", kind, name, ErrMissing)
	}
	return fmt.Errorf("reading the %s %s: %w", kind, name, err)
}

// Session returns the store's client for a namespace, or for none when the store itself is checked.
// It calls no provider, and makes the calling reconcile depend on the store's credentials.
func (p *Pool) Session(ctx context.Context, s *Store, namespace string) (*Session, error) {
	if s.Invalid != nil {
		return nil, s.Invalid
	}
	if err := p.admit(ctx, s, namespace); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range []string{"", namespace} {
		if session := s.sessions[key]; session != nil {
			if p.unchanged(ctx, session.inputs) {
				session.used = time.Now()
				return session, nil
			}
			delete(s.sessions, key)
		}
	}
	r := &resolver{pool: p, scope: p.Scope(s.Kind), namespace: namespace}
	if !r.scope.Cluster {
		r.namespace = s.Namespace
	}
	client, err := p.Providers[s.provider].Open(ctx, s.config, r)
	if r.closed = true; err != nil {
		return nil, err
	}
	retry := s.entry.Spec.RetrySettings
	session := &Session{
		Version: api.Hash(fmt.Sprint(s.UID, s.Generation, r.inputs)), provider: p.Providers[s.provider], client: client, inputs: r.inputs, used: time.Now(),
		retries: guard.Retries{Times: *retry.MaxRetries, Interval: retry.Interval.Value()}, calls: p.Calls.MustCurryWith(prometheus.Labels{"provider": s.provider}),
	}
	if !r.referent {
		namespace = ""
	}
	s.sessions[namespace] = session
	return session, nil
}

// Forget drops the clients of a store that is gone.
func (p *Pool) Forget(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.entries, uid)
}

// Sweep drops the clients that have not been used since a time.
func (p *Pool) Sweep(before time.Time) {
	p.mu.Lock()
	maps.DeleteFunc(p.entries, func(_ types.UID, e *entry) bool { return e.used.Before(before) })
	kept := slices.Collect(maps.Values(p.entries))
	p.mu.Unlock()
	for _, e := range kept {
		e.mu.Lock()
		maps.DeleteFunc(e.sessions, func(_ string, s *Session) bool { return s.used.Before(before) })
		e.mu.Unlock()
	}
}
