package reconcile

import (
	"maps"
	"slices"
	"sync"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
	"github.com/pintle-dev/pintle/internal/kinds"
)

// board holds the unhappy reports on a kind's objects. Reconcilers that manage the status of one kind share
// a board, so that an object is Ready only if all of them succeed, and none overwrites the others for ever.
type board struct {
	mu      sync.Mutex
	reports map[key]map[string]report // by controller id
}

type boardKey struct{ kinds.Resource }

func boardOf(t *term) *board {
	build := func() (*board, error) { return &board{reports: map[key]map[string]report{}}, nil }
	b, _ := build()
	if t.Status == decl.StatusManaged {
		b, _ = env.Shared(t.env, boardKey{t.Resource}, build)
	}
	return b
}

// post enters a controller's report. It returns what the status should say, and that controller's last report.
func (b *board) post(k key, id string, r report) (overall, before report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, unhappy := b.reports[k][id]
	if !unhappy {
		before.outcome = succeeded
	}
	if r.outcome == succeeded {
		b.remove(k, id)
	} else {
		entry(b.reports, k)[id] = r
	}
	if all := b.reports[k]; len(all) > 0 {
		r = all[slices.Min(slices.Collect(maps.Keys(all)))]
	}
	return r, before
}

func (b *board) forget(k key, id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(k, id)
}

func (b *board) remove(k key, id string) {
	if delete(b.reports[k], id); len(b.reports[k]) == 0 {
		delete(b.reports, k)
	}
}
