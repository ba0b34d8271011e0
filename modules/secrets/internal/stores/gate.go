package stores

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Gate bounds the syncs that use a store at once. One that must wait gives its worker
// back and is woken in its turn, so a slow store delays only its own secrets.
type Gate struct {
	width   int
	mu      sync.Mutex
	lanes   map[string]*lane
	tickets map[types.UID]*ticket
}

// NewGate returns a gate that lets width syncs use each store.
func NewGate(width int) *Gate {
	return &Gate{width: width, lanes: map[string]*lane{}, tickets: map[types.UID]*ticket{}}
}

type lane struct {
	busy            int
	urgent, routine []*ticket // some may have left
	turns           int
}

// routineShare gives refreshes one of every so many turns, so that no stream of urgent syncs stops them.
const routineShare = 5

type ticket struct {
	id     types.UID
	lane   string
	urgent bool
	wake   func()
	// admitted says that it has a place, and expiry is set until it comes to take that.
	admitted bool
	expiry   *time.Timer
}

// reservedFor is how long a place waits for an object that may have been deleted.
const reservedFor = 10 * time.Second

// Enter reports whether the object may go on. If not, wake is called when it should ask again.
func (g *Gate) Enter(id types.UID, store string, urgent bool, wake func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t := g.tickets[id]; t != nil {
		switch {
		case t.lane == store && t.admitted:
			t.claim()
			return true
		case t.lane == store && (t.urgent || !urgent):
			return false
		}
		g.leave(t)
	}
	l := g.lanes[store]
	if l == nil {
		l = &lane{}
		g.lanes[store] = l
	}
	t := &ticket{id: id, lane: store, urgent: urgent, wake: wake, admitted: l.busy < g.width}
	switch g.tickets[id] = t; {
	case t.admitted:
		l.busy++
	case urgent:
		l.urgent = append(l.urgent, t)
	default:
		l.routine = append(l.routine, t)
	}
	return t.admitted
}

func (t *ticket) claim() {
	if t.expiry != nil {
		t.expiry.Stop()
		t.expiry = nil
	}
}

// Leave gives up the object's place or its turn, if it has one.
func (g *Gate) Leave(id types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t := g.tickets[id]; t != nil {
		g.leave(t)
	}
}

// Clear forgets every place and turn.
func (g *Gate) Clear() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, t := range g.tickets {
		t.claim()
	}
	clear(g.tickets)
	clear(g.lanes)
}

func (g *Gate) leave(t *ticket) {
	delete(g.tickets, t.id)
	if t.claim(); !t.admitted {
		return
	}
	l := g.lanes[t.lane]
	lines := []*[]*ticket{&l.urgent, &l.routine}
	if l.turns++; l.turns%routineShare == 0 {
		slices.Reverse(lines)
	}
	for _, line := range lines {
		for len(*line) > 0 {
			next := (*line)[0]
			if *line = (*line)[1:]; g.tickets[next.id] == next {
				g.admit(next)
				return
			}
		}
	}
	if l.busy--; l.busy == 0 {
		delete(g.lanes, t.lane)
	}
}

func (g *Gate) admit(t *ticket) {
	t.admitted = true
	t.expiry = time.AfterFunc(reservedFor, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if t.expiry != nil {
			g.leave(t)
		}
	})
	t.wake()
}
