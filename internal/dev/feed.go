package dev

import (
	"strings"
	"sync"

	"github.com/pintle-dev/pintle/internal/admission"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/term"
)

// Feed prints the app's decisions as they are made.
type Feed struct {
	printer *term.Printer

	mu       sync.Mutex
	engine   *admission.Engine
	wanted   func(decl.Summary) bool // the sample being applied, whose calls are printed as one
	captured *admission.Result
}

// NewFeed returns a feed. Give its Observe to the engine.
func NewFeed(printer *term.Printer) *Feed { return &Feed{printer: printer} }

// Follow starts printing the decisions of a session.
func (f *Feed) Follow(s *Session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.engine = s.Engine
}

// Observe takes one webhook call's result.
func (f *Feed) Observe(r *admission.Result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := r.Summary
	switch {
	case f.engine == nil:
	case f.wanted != nil && f.wanted(s):
		f.captured.Add(r)
	case !r.Matched() && len(r.Warnings) == 0:
	case s.Mutating && r.Outcome() == admission.Allowed && len(r.Warnings) == 0 && f.engine.Binds(decl.Lane{Phase: decl.Validate}, s):
		// The validators' verdict follows.
	default:
		what := strings.TrimSpace(strings.ToLower(string(s.Operation)) + " " + s.Subresource)
		if s.DryRun {
			what += ", dry run"
		}
		f.printer.Result(term.Object(s.Kind.Kind, s.Namespace, s.Name)+" ("+what+")", r)
	}
}

// capture returns the calls that write causes, as one result.
func (f *Feed) capture(wanted func(decl.Summary) bool, write func()) *admission.Result {
	result := &admission.Result{}
	set := func(wanted func(decl.Summary) bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.wanted, f.captured = wanted, result
	}
	set(wanted)
	defer set(nil)
	write()
	return result
}
