package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// nameHolders lets one Challenge at a time use a DNS name, for providers that hold only one value at a name.
// It settles races that the cache is too slow for. What outlasts a restart is status.processing.
type nameHolders struct {
	mu      sync.Mutex
	holders map[string]types.UID
	// left is those that have tried to clean up. One whose clean-up keeps failing must not block the name.
	left sets.Set[types.UID]
}

func (h *nameHolders) take(name string, uid types.UID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if holder, held := h.holders[name]; held {
		return holder == uid
	}
	if h.holders == nil {
		h.holders = map[string]types.UID{}
	}
	h.holders[detached(name)] = detached(uid)
	return true
}

// forget releases whatever a Challenge holds.
func (h *nameHolders) forget(uid types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.holders, func(_ string, holder types.UID) bool { return holder == uid })
	h.left.Delete(uid)
}

func (h *nameHolders) leave(uid types.UID) {
	h.forget(uid)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.left == nil {
		h.left = sets.Set[types.UID]{}
	}
	h.left.Insert(detached(uid))
}

func (h *nameHolders) hasLeft(uid types.UID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.left.Has(uid)
}

func (h *nameHolders) clear() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holders, h.left = nil, nil
}

// holdName reports whether it is this Challenge's turn at a name. If not, it says so and sets a timer.
func (r *challengeRun) holdName(ctx context.Context, name string) (bool, error) {
	self := r.run.Object
	if r.status.State == api.Processing || r.pace.accepted { // The CA has been asked, so waiting would gain nothing.
		r.nameHolders.take(name, self.UID)
		return true, nil
	}
	others, err := r.challengesByName.Lookup(ctx, r.spec.DNSName)
	if err != nil {
		return false, err
	}
	first := true
	for _, other := range others {
		if other.UID == self.UID || !r.occupiesName(other) {
			continue
		}
		// Two are under way at once only if an earlier release began them. Either may have replaced the other's value.
		r.pace.contested = r.pace.contested || r.status.Presented
		first = first && r.status.Processing && other.Status.State == api.Pending && self.UID < other.UID
	}
	if first && r.nameHolders.take(name, self.UID) {
		return true, nil
	}
	r.nameHolders.forget(self.UID)
	r.pace.refreshed = time.Time{} // The other may be for the same authorization.
	r.status.Reason = "Waiting for another challenge at " + name + ", as the DNS provider takes one at a time"
	r.run.RequeueAfter(r.pace.next(0))
	return false, nil
}

func (r *challengeRun) occupiesName(other *api.Challenge) bool {
	if !other.Status.Processing || !needsWork(other) || r.nameHolders.hasLeft(other.UID) {
		return false
	}
	return slices.ContainsFunc(other.Spec.Solver.DNS01.Providers(), func(name string) bool {
		provider, _ := r.Provider(name)
		return provider.OneValue
	})
}

// holdNameToCleanUp keeps a late clean-up from removing the value of the Challenge whose turn it is by now.
func (r *challengeRun) holdNameToCleanUp(ctx context.Context, proof proof) error {
	name, err := proof.exclusiveName(ctx)
	if err == nil && name != "" && !r.nameHolders.take(name, r.run.Object.UID) {
		return fmt.Errorf("another challenge is using %s", name)
	}
	return err
}
