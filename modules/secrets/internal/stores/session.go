package stores

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Session is one identity's client. It counts and repeats operations. Reads are shared within a session, and so never between identities.
type Session struct {
	// Version changes with the store and its credentials.
	Version string

	provider provider.Provider
	client   provider.Client
	retries  guard.Retries
	inputs   []input
	calls    *prometheus.CounterVec
	used     time.Time // guarded by entry.mu

	reads shared[provider.Ref, provider.Secret]
	finds shared[string, map[string][]byte]
	// writing has a channel for each key that is being changed, which is closed at the end.
	writing sync.Map

	mu sync.Mutex
	// recheck asks for a check of the store, which a refusal last did at recheckedAt.
	recheck     func()
	recheckedAt time.Time
}

func (s *Session) do(ctx context.Context, call string, operation func(context.Context) error) error {
	ctx = guard.WithRetries(ctx, s.retries)
	err, status := guard.Retry(ctx, func() error { return operation(ctx) }), "success"
	if err != nil {
		status = "error"
	}
	s.calls.WithLabelValues(call, status).Inc()
	if call != "Check" && ctx.Err() == nil && mayBeRefusal(err) {
		s.suspect()
	}
	return err
}

// mayBeRefusal reports whether an error can mean that the store's credentials no longer work.
func mayBeRefusal(err error) bool {
	harmless := []error{provider.ErrNotFound, provider.ErrNoProperty, provider.ErrTemporary, provider.ErrNotManaged, provider.ErrExists}
	return err != nil && !slices.ContainsFunc(harmless, func(known error) bool { return errors.Is(err, known) })
}

// recheckEvery bounds the checks that refused calls cause.
const recheckEvery = 10 * time.Second

// OnRefusal sets what is called when the provider refuses a call, so that the store does not go on saying that it is valid.
func (s *Session) OnRefusal(recheck func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recheck = recheck
}

func (s *Session) suspect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recheck != nil && time.Since(s.recheckedAt) > recheckEvery {
		s.recheckedAt = time.Now()
		s.recheck()
	}
}

// Expiry returns when the store's credentials end, or the zero time if that is not known.
func (s *Session) Expiry() time.Time {
	if expiring, knows := s.client.(interface{ Expiry() time.Time }); knows {
		return expiring.Expiry()
	}
	return time.Time{}
}

// Provider returns the provider's name.
func (s *Session) Provider() string { return s.provider.Name() }

// Check reports whether the store can be used.
func (s *Session) Check(ctx context.Context) error { return s.do(ctx, "Check", s.client.Check) }

// Read joins an identical read that started at or after since, or else makes its own.
func (s *Session) Read(ctx context.Context, ref provider.Ref, since time.Time) (provider.Secret, error) {
	if _, matters := s.client.(provider.PropertyReader); !matters {
		ref.Property = ""
	}
	return s.reads.get(ctx, ref, since, func() (secret provider.Secret, err error) {
		err = s.do(ctx, "Read", func(ctx context.Context) error {
			secret, err = s.client.Read(ctx, ref)
			return err
		})
		return secret, err
	})
}

// Find is shared as Read is.
func (s *Session) Find(ctx context.Context, q provider.Query, since time.Time) (map[string][]byte, error) {
	finder, finds := s.client.(provider.Finder)
	if !finds {
		return nil, &provider.UnsupportedError{Field: "find, with this provider,"}
	}
	key := fmt.Sprintf("%q %t %q %#v", q.Path, q.EmptyPath, q.Name, q.Tags)
	return s.finds.get(ctx, key, since, func() (values map[string][]byte, err error) {
		err = s.do(ctx, "Find", func(ctx context.Context) error {
			values, err = finder.Find(ctx, q)
			return err
		})
		return values, err
	})
}

// Issue makes credentials, and says how long they work, or 0 for ever.
func (s *Session) Issue(ctx context.Context, spec *api.DynamicSpec) (values map[string][]byte, life time.Duration, err error) {
	issuer, issues := s.client.(interface {
		Issue(context.Context, *api.DynamicSpec) (map[string][]byte, time.Duration, error)
	})
	if !issues {
		return nil, 0, &provider.UnsupportedError{Field: "VaultDynamicSecret, with this provider,"}
	}
	err = s.do(ctx, "Issue", func(ctx context.Context) error {
		values, life, err = issuer.Issue(ctx, spec)
		return err
	})
	return values, life, err
}

// Writes reports whether the store takes a push.
func (s *Session) Writes() bool {
	_, writes := s.client.(provider.Writer)
	return writes
}

// WritesWholeValues reports whether a push ignores its property.
func (s *Session) WritesWholeValues() bool {
	_, whole := s.client.(interface{ WritesWholeValues() })
	return whole
}

// NestsProperties reports whether a pushed property with dots is a path.
func (s *Session) NestsProperties() bool {
	_, flat := s.client.(interface{ WritesFlatProperties() })
	return !flat
}

// Identify returns the same text for a secret whichever store of this provider reaches it, or "" if there is no such secret.
// If the provider cannot tell, secrets with the same key count as one.
func (s *Session) Identify(ctx context.Context, key string) (identity string, err error) {
	identifier, knows := s.client.(interface {
		Identify(ctx context.Context, key string) (string, error)
	})
	if !knows {
		return key, nil
	}
	err = s.do(ctx, "Identify", func(ctx context.Context) error {
		identity, err = identifier.Identify(ctx, key)
		return err
	})
	if errors.Is(err, provider.ErrNotFound) {
		return "", nil
	}
	return identity, err
}

// Write pushes an item. It reports false if it left one that exists alone.
func (s *Session) Write(ctx context.Context, item provider.Item) (wrote bool, err error) {
	if err := validate.Options(s.provider, item.Options); err != nil {
		return false, fmt.Errorf("metadata.spec: %w", err)
	}
	err = s.change(ctx, item.Key, func(w provider.Writer) error {
		if item.KeepExisting {
			secret, err := s.Read(ctx, provider.Ref{Key: item.Key, Property: item.Property}, time.Now())
			if err == nil {
				_, err = secret.Value(item.Property)
			}
			if !errors.Is(err, provider.ErrNotFound) && !errors.Is(err, provider.ErrNoProperty) {
				return err
			}
		}
		return s.do(ctx, "Write", func(ctx context.Context) error {
			err := w.Write(ctx, item)
			wrote = err == nil
			if errors.Is(err, provider.ErrExists) {
				return nil
			}
			return err
		})
	})
	return wrote, err
}

// Remove takes back an item that was pushed.
func (s *Session) Remove(ctx context.Context, item provider.Item) error {
	return s.change(ctx, item.Key, func(w provider.Writer) error {
		return s.do(ctx, "Remove", func(ctx context.Context) error { return w.Remove(ctx, item) })
	})
}

// change waits for others of the same key. Most providers have no check-and-set, so two pushes of properties would lose one.
func (s *Session) change(ctx context.Context, key string, apply func(provider.Writer) error) error {
	writer, writes := s.client.(provider.Writer)
	if !writes {
		return &provider.UnsupportedError{Field: "a push, with this provider,"}
	}
	mine := make(chan struct{})
	for {
		other, taken := s.writing.LoadOrStore(key, mine)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return guard.Explain(ctx.Err())
		}
	}
	defer func() {
		s.reads.drop()
		s.finds.drop()
		s.writing.Delete(key)
		close(mine)
	}()
	return apply(writer)
}
