package stores

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

func TestTheGateWakesFirstSyncsFirst_S2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, woken := NewGate(1), make(chan types.UID, 10)
		enter := func(id types.UID, store string, urgent bool) bool {
			return g.Enter(id, store, urgent, func() { woken <- id })
		}
		got := []bool{enter("a", "s", false), enter("refresh", "s", false), enter("deleted", "s", true), enter("new", "s", true), enter("b", "other", false)}
		if !slices.Equal(got, []bool{true, false, false, false, true}) {
			t.Fatalf("got %v", got)
		}
		g.Leave("a")
		// The first never comes back, so its place passes on after a while.
		if first, second := <-woken, <-woken; first != "deleted" || second != "new" || enter("late", "s", false) || !enter("new", "s", true) {
			t.Errorf("woke %s and %s, or did not keep the place", first, second)
		}
		g.Leave("new")
		if next := <-woken; next != "refresh" {
			t.Errorf("woke %s", next)
		}
		for _, id := range []types.UID{"late", "refresh", "b"} {
			g.Leave(id)
		}
		if len(g.lanes)+len(g.tickets) > 0 {
			t.Errorf("left %v and %v", g.lanes, g.tickets)
		}
	})
}

func TestUrgentSyncsDoNotStopRefreshes_S1(t *testing.T) {
	const each = 3000
	g := NewGate(1)
	defer g.Clear()
	var turn types.UID
	g.Enter(turn, "s", false, nil)
	for i := range each {
		for id, urgent := range map[types.UID]bool{types.UID(fmt.Sprint("refresh", i)): false, types.UID(fmt.Sprint("new", i)): true} {
			g.Enter(id, "s", urgent, func() { turn = id })
		}
	}
	refreshes := 0
	for range each {
		if g.Leave(turn); turn == types.UID(fmt.Sprint("refresh", refreshes)) {
			refreshes++
		}
	}
	if refreshes != each/routineShare {
		t.Errorf("of %d turns, %d went to refreshes in their order", each, refreshes)
	}
	if g.Clear(); !g.Enter("next term", "s", false, nil) {
		t.Error("a place outlasted Clear")
	}
}

func TestTheEndOfAnOutageWakesAllThatWaited_S3(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o Outages
		woken := make(chan types.UID, 10)
		for id, store := range map[types.UID]string{"a": "down", "b": "down", "c": "down"} {
			o.Join(id, store, func() { woken <- id })
		}
		probe := <-woken
		if synctest.Wait(); len(woken) > 0 {
			t.Error("more than one probed the store")
		}
		o.Join("other", "elsewhere", func() { woken <- "other" })
		if o.Leave(probe, true); len(woken) != 2 || len(o.storeOf) != 1 {
			t.Errorf("%d were woken, and %v still wait", len(woken), o.storeOf)
		}
		if o.Clear(); len(o.waiting) > 0 {
			t.Errorf("left %v", o.waiting)
		}
	})
}

type slowClient struct{ reads atomic.Int32 }

func (*slowClient) Check(context.Context) error { return nil }

func (c *slowClient) Read(context.Context, provider.Ref) (provider.Secret, error) {
	c.reads.Add(1)
	time.Sleep(time.Second)
	return provider.JSON("v"), nil
}

func TestReadsAreSharedUnlessAFreshOneIsAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &slowClient{}
		s := &Session{client: client, calls: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "calls"}, []string{"call", "status"})}
		readAll := func(since time.Time, want int32) {
			var readers sync.WaitGroup
			for _, property := range []string{"a", "b", "c"} {
				readers.Go(func() { _, _ = s.Read(t.Context(), provider.Ref{Key: "k", Property: property}, since) })
			}
			if readers.Wait(); client.reads.Load() != want {
				t.Errorf("got %d reads, want %d", client.reads.Load(), want)
			}
		}
		readAll(time.Time{}, 1)
		readAll(time.Time{}, 1)
		readAll(time.Now(), 2)
		time.Sleep(2 * ShareFor)
		readAll(time.Time{}, 3)
	})
}

// The resolver has no pool here, so it would panic if it went on to read.
func TestAResolverKeepsAStoreInItsNamespace(t *testing.T) {
	r := &resolver{namespace: "mine"}
	_, _, secretErr := r.Secret(t.Context(), "theirs", "a")
	_, configErr := r.ConfigMap(t.Context(), "theirs", "a")
	_, accountErr := r.ServiceAccount(t.Context(), provider.ServiceAccountRef{Namespace: "theirs", Name: "a"})
	for _, err := range []error{secretErr, configErr, accountErr} {
		if err == nil || !strings.Contains(err.Error(), "another namespace") {
			t.Errorf("got %v", err)
		}
	}
	if _, _, err := new(resolver).Secret(t.Context(), "", "a"); err == nil {
		t.Error("an empty namespace was accepted")
	}
}
