package stores

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// probeEvery is how soon the end of an outage is noticed.
const probeEvery = 10 * time.Second

// Outages keeps a backoff from outlasting its cause. Of the objects that found a store
// unavailable, one is woken now and then, and all are as soon as one gets through. Its zero value is ready.
type Outages struct {
	mu      sync.Mutex
	waiting map[string]*outage
	storeOf map[types.UID]string
}

type outage struct {
	wakers map[types.UID]func()
	probe  *time.Timer
}

// Join notes that an object found the store unavailable.
func (o *Outages) Join(id types.UID, store string, wake func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting == nil {
		o.waiting, o.storeOf = map[string]*outage{}, map[types.UID]string{}
	}
	if o.storeOf[id] != store {
		o.leave(id)
	}
	if o.waiting[store] == nil {
		begun := &outage{wakers: map[types.UID]func(){}}
		begun.probe = time.AfterFunc(probeEvery, func() { o.probe(begun) })
		o.waiting[store] = begun
	}
	o.waiting[store].wakers[id], o.storeOf[id] = wake, store
}

func (o *Outages) probe(of *outage) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, wake := range of.wakers { // any, so that one that is broken by itself hides nothing
		wake()
		of.probe.Reset(probeEvery)
		return
	}
}

// Leave takes an object off the list. If it was on it and got through, the others are woken.
func (o *Outages) Leave(id types.UID, gotThrough bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if over := o.leave(id); over != nil && gotThrough {
		for other, wake := range over.wakers {
			o.leave(other)
			wake()
		}
	}
}

// Clear forgets everything.
func (o *Outages) Clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id := range o.storeOf {
		o.leave(id)
	}
}

func (o *Outages) leave(id types.UID) *outage {
	store, waits := o.storeOf[id]
	if !waits {
		return nil
	}
	left := o.waiting[store]
	delete(o.storeOf, id)
	if delete(left.wakers, id); len(left.wakers) == 0 {
		left.probe.Stop()
		delete(o.waiting, store)
	}
	return left
}
