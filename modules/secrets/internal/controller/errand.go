package controller

import (
	"context"
	"errors"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
)

const (
	// patience is how long a run keeps its worker for a provider, and errandLimit how long the provider gets in all.
	patience    = 250 * time.Millisecond
	errandLimit = 2 * time.Minute
)

// errQueued ends a run that will be woken, in its turn or when its errand is done.
var errQueued = errors.New("waiting for the store")

// errand is a talk with providers that can outlast the run that began it, so that no number of slow stores takes all the workers.
type errand struct {
	purpose string
	cancel  context.CancelFunc
	done    chan struct{}
	result  retrieved
	err     error
}

// await returns the outcome of work, or errQueued. A later run with the same purpose gets that outcome. work may not use the run.
func (all *memory) await(ctx context.Context, m *record, purpose string, wake func(), work func(context.Context) (retrieved, error)) (retrieved, error) {
	all.mu.Lock()
	e := m.errand
	resumed := e != nil && e.purpose == purpose
	if !resumed {
		m.dropErrand()
		e = &errand{purpose: purpose, done: make(chan struct{}), err: stores.ErrPanicked}
		ctx, e.cancel = context.WithTimeout(context.WithoutCancel(ctx), errandLimit)
		m.errand = e
		go func() {
			defer func() {
				_ = recover() // the error stays as it was set
				close(e.done)
			}()
			e.result, e.err = work(ctx)
		}()
	}
	all.mu.Unlock()
	select {
	case <-e.done:
		all.endErrand(m)
		return e.result, e.err
	case <-time.After(patience):
	}
	if !resumed {
		go func() {
			<-e.done
			wake()
		}()
	}
	return retrieved{}, errQueued
}

func (all *memory) endErrand(m *record) {
	all.mu.Lock()
	defer all.mu.Unlock()
	m.dropErrand()
}

func (m *record) dropErrand() {
	if m.errand != nil {
		m.errand.cancel()
		m.errand = nil
	}
}
