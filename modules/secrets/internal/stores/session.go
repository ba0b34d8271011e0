package stores

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// ShareFor is how long the answer to a read may serve others.
const ShareFor = 2 * time.Second

// Session is one identity's client. Reads are shared within a session, and so never between identities.
type Session struct {
	Client provider.Client
	// Version changes with the store and its credentials.
	Version string

	inputs []input
	calls  *prometheus.CounterVec

	mu    sync.Mutex
	reads map[readKey]*read
}

type readKey = provider.Ref

type read struct {
	started time.Time
	done    chan struct{}
	secret  provider.Secret
	err     error
}

// Count records an operation, and returns its error.
func (s *Session) Count(call string, err error) error {
	status := "success"
	if err != nil {
		status = "error"
	}
	s.calls.WithLabelValues(call, status).Inc()
	return err
}

// Read joins an identical read that started at or after since, or else makes its own. A failure is not kept.
func (s *Session) Read(ctx context.Context, ref provider.Ref, since time.Time) (provider.Secret, error) {
	if _, matters := s.Client.(provider.PropertyReader); !matters {
		ref.Property = ""
	}
	s.mu.Lock()
	r := s.reads[ref]
	if r != nil && !r.started.Before(since) {
		s.mu.Unlock()
		select {
		case <-r.done:
			return r.secret, r.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	r = &read{started: time.Now(), done: make(chan struct{}), err: errors.New("the provider panicked")}
	s.reads[ref] = r
	s.mu.Unlock()

	forget := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.reads[ref] == r {
			delete(s.reads, ref)
		}
	}
	defer func() {
		if close(r.done); r.err != nil {
			forget()
		} else {
			time.AfterFunc(ShareFor, forget)
		}
	}()
	r.secret, r.err = s.Client.Read(ctx, ref)
	return r.secret, s.Count("Read", r.err)
}

// Changed keeps reads from before a write from being shared after it.
func (s *Session) Changed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.reads)
}
