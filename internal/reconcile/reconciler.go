package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/record"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
	"github.com/pintle-dev/pintle/internal/kube"
	"github.com/pintle-dev/pintle/internal/queue"
)

// reconciler runs a level-triggered handler for each key.
type reconciler struct {
	*term
	tracker *tracker
	pacer   *pacer
	manager string
	events  *record.EventCorrelator
	board   *board
	peers   []*decl.Controller // the others that manage the status of its kind
	groups  *informer.Index

	mu sync.Mutex
	// settled is the version of each object that needs no run: the one last
	// reconciled, or a later one that only our own writes made. It is "" during a run.
	settled map[key]string
	// polls counts a key's runs in a row that waited for something that no watch will announce.
	polls map[key]int
}

func newReconciler(t *term) *reconciler {
	p := newPacer(t.queue, t.log)
	r := &reconciler{
		term: t, pacer: p, tracker: newTracker(t, p), manager: managerName(cmp.Or(t.FieldManager, t.env.App+"/"+t.ID)),
		events: correlatorOf(t.env), settled: map[key]string{}, polls: map[key]int{},
	}
	r.board, r.peers = boardOf(t)
	if t.GroupKey != nil {
		r.groups = informer.NewIndex(r.groupOf)
	}
	return r
}

func (r *reconciler) run(ctx context.Context) {
	defer r.tracker.close()
	defer r.board.clear(r.ID)
	onEvent := r.onObjectEvent
	if r.groups != nil {
		onEvent = r.onMemberEvent
		defer r.followLeftovers()()
	}
	defer r.primary.Subscribe(r.ID, informer.Handler{OnEvent: onEvent}).Stop()
	r.work(ctx, r.process)
}

func (r *reconciler) onObjectEvent(_ context.Context, e informer.Event) error {
	item := cmp.Or(e.New, e.Old)
	if !r.filter.mayPass(item) {
		return nil
	}
	k := keyOf(item)
	r.mu.Lock()
	settled, known := r.settled[k]
	r.mu.Unlock()
	switch {
	case e.New == nil && known:
		r.queue.Add(k, queue.Changed) // to let go of what it read
	case e.New == nil, known && settled == "": // a run looks for itself when it ends
	case known && !isNews(r.primary, item, settled):
	case e.Initial && wasReconciled(item):
		r.queue.Add(k, queue.Periodic)
	default:
		r.pacer.wake(k, func() bool { return differInStatusAlone(e.Old, e.New) })
	}
	return nil
}

// wasReconciled guesses from the status whether an object found at start can wait for those that cannot.
func wasReconciled(item *informer.Item) bool {
	var o struct {
		Status *struct {
			ObservedGeneration *int64 `json:"observedGeneration"`
		} `json:"status"`
	}
	if item.Terminating() || item.Decode(&o) != nil || o.Status == nil {
		return false
	}
	return o.Status.ObservedGeneration == nil || *o.Status.ObservedGeneration >= item.Generation()
}

// writeTimeout bounds the framework's own writes after a handler.
const writeTimeout = 30 * time.Second

func (r *reconciler) process(ctx context.Context, k key) {
	before := r.tracker.forget(k)
	r.queue.Cancel(k)
	r.settle(k, "")
	run := newRun(r, k)
	log := r.log.With("object", strings.TrimPrefix(k.String(), "/"))
	ctx = caches.Track(context.WithValue(env.WithLogger(ctx, log), runKey{}, run), run)
	ctx = kube.NoteSecrets(ctx, &run.secrets)
	run.ctx = ctx

	reconcile := r.reconcileObject
	if r.groups != nil {
		reconcile = r.reconcileGroup
	}
	result := reconcile(ctx, run)
	if result.ran || result.err != nil {
		r.metrics.count(outcomeOf(result.err))
	}
	if outcomeOf(result.err) == failed && ctx.Err() == nil {
		logFailure(log, result.err, run.hide(result.err.Error()))
	}
	r.whenReturned(result.overdue, func() {
		defer r.queue.Done(k)
		defer r.tracker.release(before)
		run.sawOwnWrites()
		generation, wrote := run.subject.statusWritten()
		if r.pacer.ran(k, generation, wrote); result.gone {
			r.tracker.discard(run)
		} else {
			r.tracker.commit(ctx, run)
		}
		r.schedule(run, result)
		r.lookAgain(ctx, run, result)
	})
}

// result is how a run ended.
type result struct {
	err     error
	ran     bool            // a handler was called
	gone    bool            // nothing more is to be done for the key
	overdue <-chan struct{} // closed when a handler that overran returns
}

func (r *reconciler) schedule(run *Run, res result) {
	o := outcomeOf(res.err)
	if o == failed {
		// A first failure is news. One that keeps failing must not crowd out other objects.
		priority := queue.Periodic
		if r.queue.Failures(run.key) == 0 {
			priority = queue.Changed
		}
		r.retry(run.key, priority, res.err)
		return
	}
	r.queue.Forget(run.key)
	r.poll(run, res)
	if o == stalled || res.gone || !res.ran {
		return
	}
	if r.Resync > 0 {
		run.RequeueAfter(wait.Jitter(r.Resync*9/10, 1.0/9))
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.timed {
		// A time that has passed, asked for again by each run, must not spin.
		r.queue.AddAfter(run.key, queue.Periodic, cmp.Or(max(run.after, 0), r.Backoff.Initial))
	}
}

var pollBackoff = queue.Backoff{Initial: time.Second, Max: 30 * time.Second, Jitter: 0.1}

// poll stands in for the watch that a run could not have, so it holds after Stall too.
func (r *reconciler) poll(run *Run, res result) {
	run.mu.Lock()
	blind := run.blind && !res.gone
	run.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !blind {
		delete(r.polls, run.key)
		return
	}
	r.polls[run.key]++
	r.queue.AddAfter(run.key, queue.Periodic, pollBackoff.Delay(r.polls[run.key]))
}

// lookAgain finds the changes whose events were passed over during the run.
func (r *reconciler) lookAgain(ctx context.Context, run *Run, res result) {
	if res.gone || run.subject == nil {
		r.mu.Lock()
		delete(r.settled, run.key)
		r.mu.Unlock()
	} else {
		r.settle(run.key, run.subject.settledVersion())
	}
	if r.groups != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	item, err := r.primary.Get(ctx, run.key.Namespace, run.key.Name)
	switch {
	case err != nil:
		if !res.gone && run.subject != nil {
			r.queue.Add(run.key, queue.Changed)
		}
	case run.subject == nil && !res.gone: // it could not be read, and has its retry
	case run.subject == nil:
		r.queue.Add(run.key, queue.Changed)
	case item.ResourceVersion() != run.subject.settledVersion():
		r.pacer.wake(run.key, func() bool { return differInStatusAlone(run.subject.item, item) })
	}
}

func (r *reconciler) settle(k key, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settled[k] = version
}

func (r *reconciler) reconcileObject(ctx context.Context, run *Run) result {
	item, err := r.primary.Get(ctx, run.key.Namespace, run.key.Name)
	if kube.IsNotFound(err) || errors.Is(err, informer.ErrOutOfScope) || errors.Is(err, informer.ErrNotServed) {
		r.board.forget(run.key, r.ID)
		return result{gone: true}
	}
	if err != nil {
		return result{err: err}
	}
	if run.subject, err = newSubject(r, item); err != nil {
		return result{err: err}
	}
	s := run.subject
	s.secrets = &run.secrets
	run.secrets.Saw(item)
	object, undecodable := s.object()
	if handled, err := s.isFor(ctx, r.Controller, r.filter, object); err != nil || !handled {
		r.board.forget(run.key, r.ID)
		return result{err: err}
	}
	if undecodable != nil {
		return r.conclude(ctx, run, nil, result{ran: true, err: &Halt{Stalled: true, Reason: "Undecodable", Message: undecodable.Error()}})
	}

	handler, finalizing := r.Reconcile, item.Terminating() && s.hasFinalizer()
	if finalizing {
		handler = r.Finalize
	} else if object, err = s.addFinalizer(ctx); err != nil {
		return r.conclude(ctx, run, nil, result{err: err})
	}

	var edited codec.Object
	res := result{ran: true}
	res.overdue, res.err = r.guard(ctx, func(ctx context.Context) error {
		object, err := handler(ctx, object)
		edited = object
		if err == nil && (!finalizing || run.prunesAll()) {
			err = run.prune(ctx)
		}
		return err
	})
	if res.overdue != nil {
		return r.conclude(ctx, run, nil, res)
	}
	if finalizing && res.err == nil {
		if res.err = s.removeFinalizer(ctx); res.err == nil {
			r.board.forget(run.key, r.ID)
			res.err = s.writeLastStatus(ctx, edited)
			return res
		}
	}
	return r.conclude(ctx, run, edited, res)
}

// conclude writes the status and tells of a change in it. edited is nil if the handler left no object.
func (r *reconciler) conclude(ctx context.Context, run *Run, edited codec.Object, res result) result {
	if ctx.Err() != nil || errors.Is(res.err, errOutdated) {
		return res
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	s, peers := run.subject, r.peersOn(ctx, run.subject)
	before := r.board.last(run.key, r.ID)
	write := func(edited codec.Object) error {
		r.board.post(s.item, r.ID, reportOf(res.err, run.hide), len(r.peers) > 0)
		err := s.writeStatus(ctx, edited, func() *report { return r.board.overall(s.item, r.ID, peers) })
		if err != nil && !kube.IsNotFound(err) {
			res.err = errors.Join(res.err, fmt.Errorf("writing the status: %w", err))
		}
		return err
	}
	if err := write(edited); edited != nil && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)) {
		_ = write(nil) // the conditions can still say that the edits were refused
	}
	now := reportOf(res.err, run.hide)
	r.board.post(s.item, r.ID, now, len(r.peers) > 0)
	run.announce(before, now)
	return res
}
