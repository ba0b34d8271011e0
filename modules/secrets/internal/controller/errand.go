package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/pintle-dev/pintle"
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

// work is what an errand does. It may not use the run.
type work func(context.Context) (retrieved, error)

// waiters bounds the workers of one reconciler that wait for a provider, so that the rest are always free.
type waiters chan struct{}

// await returns the outcome of some work, or errQueued. A later run with the same purpose gets that outcome.
// prepare is called in the run, and only if the work has not begun.
func (all *memory) await(
	ctx context.Context, m *record, purpose string, wake func(), waiting waiters, prepare func() (work, error),
) (retrieved, error) {
	all.mu.Lock()
	e := m.errand
	all.mu.Unlock()
	if e == nil || e.purpose != purpose {
		job, err := prepare()
		if err != nil {
			return retrieved{}, err
		}
		e = all.begin(ctx, m, purpose, job)
		if !waiting.waitFor(e) {
			go func() {
				<-e.done
				wake()
			}()
		}
	}
	select {
	case <-e.done:
		all.endErrand(m)
		return e.result, e.err
	default:
		return retrieved{}, errQueued
	}
}

// waitFor reports whether the errand ended in time. That spares a second run.
func (w waiters) waitFor(e *errand) bool {
	select {
	case w <- struct{}{}:
		defer func() { <-w }()
	default:
		return false
	}
	select {
	case <-e.done:
		return true
	case <-time.After(patience):
		return false
	}
}

// begin cancels the object's earlier errand and waits for that to end, so that an old push cannot overtake a new one.
func (all *memory) begin(ctx context.Context, m *record, purpose string, job work) *errand {
	all.mu.Lock()
	defer all.mu.Unlock()
	m.dropErrand()
	e := &errand{purpose: purpose, done: make(chan struct{})}
	ctx, e.cancel = context.WithTimeout(context.WithoutCancel(ctx), errandLimit)
	earlier := m.lastErrand
	m.errand, m.lastErrand = e, e.done
	go func() {
		defer close(e.done)
		defer recoverInto(ctx, &e.err)
		if earlier != nil {
			select {
			case <-earlier:
			case <-time.After(errandLimit):
			}
		}
		e.result, e.err = job(ctx)
	}()
	return e
}

// recoverInto logs a provider's panic with its stack. Its text is shown only if Go wrote that, since any other can hold a value.
func recoverInto(ctx context.Context, err *error) {
	failure := recover()
	if failure == nil {
		return
	}
	text := fmt.Sprintf("a value of the type %T", failure)
	if fault, ofGo := failure.(runtime.Error); ofGo {
		text = fault.Error()
	}
	pintle.Logger(ctx).Error("a provider panicked", "panic", text, "stack", string(debug.Stack()))
	*err = fmt.Errorf("%w: the controller's log has the stack", stores.ErrPanicked)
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
