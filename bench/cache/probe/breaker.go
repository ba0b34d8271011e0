package probe

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
)

// A breaker forces a relist as an outage does: it ends the watch, and later
// refuses to resume any.
type breaker struct {
	mu      sync.Mutex
	cancels []context.CancelFunc
	// restored is nil until the cut.
	restored chan struct{}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (b *breaker) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		query := r.URL.Query()
		if query.Get("watch") != "true" {
			return next.RoundTrip(r)
		}
		ctx, cancel := context.WithCancel(r.Context())
		b.mu.Lock()
		b.cancels = append(b.cancels, cancel)
		restored := b.restored
		b.mu.Unlock()
		if restored == nil {
			return next.RoundTrip(r.WithContext(ctx))
		}
		<-restored
		if query.Has("sendInitialEvents") {
			return next.RoundTrip(r.WithContext(ctx))
		}
		const expired = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`
		return &http.Response{
			StatusCode: http.StatusGone, Header: http.Header{"Content-Type": {"application/json"}},
			Body: io.NopCloser(strings.NewReader(expired)), Request: r,
		}, nil
	})
}

func (b *breaker) cut() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.restored = make(chan struct{})
	for _, cancel := range b.cancels {
		cancel()
	}
}

func (b *breaker) restore() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.restored)
}
