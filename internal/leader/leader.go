// Package leader elects one replica through a Lease, and fences the writes of a
// replica that is no longer the leader.
package leader

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// DefaultLeaseDuration is that of Kubernetes' own controllers.
const DefaultLeaseDuration = 15 * time.Second

// CheckDuration refuses a lease duration that leaves no margin between two leaders. Zero is the default.
func CheckDuration(d time.Duration) error {
	// Candidates see renewal times in whole seconds, which takes up to one from the margin.
	if d != 0 && (d < 4*time.Second || d%time.Second != 0) {
		return fmt.Errorf("the lease duration must be 4 or more whole seconds, not %v", d)
	}
	return nil
}

// Options names the Lease and times the election.
type Options struct {
	Namespace, Name string
	// Identity must be unique to this candidate. The default is the host name and a random suffix.
	Identity string
	// LeaseDuration is how long the others wait for a silent leader.
	// A leader trusts a renewal for two thirds of it.
	LeaseDuration time.Duration
	Logger        *slog.Logger
}

// Run stands for election until ctx is over, and calls work once for each term.
//
// The context of work ends when the lease is lost or ctx is over, and work must
// then return. After a loss Run stands again. At shutdown it keeps renewing until
// work has returned, and only then releases the lease. Work that returns early
// without an error keeps the term; with one, Run releases and returns the error.
func Run(ctx context.Context, config *rest.Config, o Options, work func(ctx context.Context) error) error {
	e, err := newElection(config, o)
	if err != nil {
		return fmt.Errorf("leader election on Lease %s/%s: %w", o.Namespace, o.Name, err)
	}
	defer e.release(ctx)
	for ctx.Err() == nil {
		if err := e.serveTerm(ctx, work); err != nil {
			return err
		}
	}
	return nil
}

type election struct {
	Options
	client       coordination.CoordinationV1Interface
	trust, retry time.Duration
}

func newElection(config *rest.Config, o Options) (*election, error) {
	if o.Namespace == "" || o.Name == "" {
		return nil, errors.New("it needs a namespace and a name")
	}
	if err := CheckDuration(o.LeaseDuration); err != nil {
		return nil, err
	}
	o.LeaseDuration = cmp.Or(o.LeaseDuration, DefaultLeaseDuration)
	if o.Identity == "" {
		host, _ := os.Hostname() // only a hint for people
		o.Identity = host + "_" + rand.Text()[:10]
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler)).With("lease", o.Namespace+"/"+o.Name)
	e := &election{Options: o, trust: o.LeaseDuration * 2 / 3, retry: o.LeaseDuration * 2 / 15}

	// Renewals must not queue behind the app's requests, nor one use up the whole deadline.
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter, config.Timeout = -1, nil, e.trust/2
	var err error
	e.client, err = coordination.NewForConfig(config)
	return e, err
}

func (e *election) serveTerm(ctx context.Context, work func(context.Context) error) error {
	t := newTerm(ctx, e.trust)
	defer t.end()
	won := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &termLock{term: t, Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name},
			Client:     e.client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: e.Identity},
		}},
		LeaseDuration: e.LeaseDuration, RenewDeadline: e.trust, RetryPeriod: e.retry,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: t.end,
		},
	})
	if err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// One level of verbosity turns client-go's progress into debug lines and keeps its errors.
		elector.Run(logr.NewContext(t.live, logr.FromSlogHandler(e.Logger.Handler()).V(1)))
	}()
	defer func() {
		t.end()
		<-stopped
	}()

	select {
	case <-won:
	case <-stopped:
		return nil
	case <-ctx.Done():
		return nil
	}
	e.Logger.Info("became the leader", "identity", e.Identity)
	workCtx, cancel := context.WithCancelCause(context.WithValue(ctx, termKey{}, t))
	defer cancel(nil)
	defer context.AfterFunc(t.live, func() { cancel(ErrNotLeader) })()
	if err := work(workCtx); err != nil && workCtx.Err() == nil && !errors.Is(err, ErrNotLeader) {
		return err
	} else if err == nil {
		<-workCtx.Done()
	}
	if ctx.Err() == nil {
		e.Logger.Warn("lost the lease, and stands for election again")
	}
	return nil
}

// release lets the next leader start without waiting for the lease to run out.
func (e *election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.trust/2)
	defer cancel()
	leases := e.client.Leases(e.Namespace)
	for {
		lease, err := leases.Get(ctx, e.Name, metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity != e.Identity {
			return
		}
		lease.Spec.HolderIdentity = new("")
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		if apierrors.IsConflict(err) { // a cancelled renewal arrived after all
			continue
		}
		if err != nil {
			e.Logger.Warn("could not release the lease, so the next leader waits for it to expire", "error", err)
		}
		return
	}
}

// termLock tells a term of each renewal, and ends it at the first sign of another leader.
type termLock struct {
	resourcelock.Interface
	term *term
}

func (l *termLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if l.term.started() && (apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != l.Identity()) {
		// client-go would take a free lease back and carry on as if nobody had led in between.
		l.term.end()
		return nil, nil, ErrNotLeader
	}
	return record, raw, err
}

func (l *termLock) Create(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Create(ctx, r) })
}

func (l *termLock) Update(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Update(ctx, r) })
}

func (l *termLock) renew(write func() error) error {
	sent := time.Now() // no candidate can have seen the renewal before this
	err := write()
	if err == nil {
		l.term.renewed.Store(&sent)
	}
	return err
}
