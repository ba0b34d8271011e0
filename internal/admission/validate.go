package admission

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
	"github.com/pintle-dev/pintle/internal/patch"
)

// ErrValidatorWrote is the failure of a validator that changed the object it shares with the others.
var ErrValidatorWrote = errors.New("it changed the object, which only a mutator may do")

// validate runs every validator, so that all denials are reported at once.
func (x *exchange) validate(ctx context.Context, rules []matched) {
	const few = 3
	untouched := document{raw: x.object.raw} // under Verify, what the shared values are compared with
	if verify := x.engine.options.Verify; !verify || len(rules) <= few {
		x.runValidators(ctx, rules, verify, &untouched)
		return
	}
	// A comparison costs more than most validators, so many share one. Only if it fails do they run again, to find who wrote.
	before := *x.result
	x.runValidators(ctx, rules, false, &untouched)
	if slices.ContainsFunc(x.object.decoded, func(d decoded) bool { return untouched.differs(d.form, d.object) }) {
		*x.result = before
		x.forgetDecoded()
		x.runValidators(ctx, rules, true, &untouched)
	}
}

func (d *document) differs(f form, object codec.Object) bool {
	original, err := d.shared(f)
	return err == nil && !codec.Equal(original, object)
}

func (x *exchange) runValidators(ctx context.Context, rules []matched, verify bool, untouched *document) {
	for i, m := range rules {
		object, err := x.object.shared(m.form)
		if err != nil {
			x.record(m, Decision{}, outcome{err: err})
			continue
		}
		o := x.run(ctx, m, x.result.Summary, object, i == len(rules)-1)
		if verify && o.err == nil && untouched.differs(m.form, object) {
			o.err = ErrValidatorWrote
			x.forgetDecoded()
		}
		var d Decision
		if len(o.violations) > 0 && m.mode == decl.Enforce {
			o.violations, d.Findings = tolerate(o.violations, x.oldViolations(ctx, m, o))
		}
		x.record(m, d, o)
	}
}

// tolerate splits violations into new ones and those that the old object had too.
func tolerate(now, before []decl.Violation) (fresh []decl.Violation, old []Finding) {
	left := map[decl.Violation]int{}
	for _, v := range before {
		left[v]++
	}
	for _, v := range now {
		if left[v] > 0 {
			left[v]--
			old = append(old, Finding{Violation: v, Outcome: Tolerated})
		} else {
			fresh = append(fresh, v)
		}
	}
	return fresh, old
}

// oldViolations returns what the rule has against the stored object, where that excuses an update.
//
// A rule about the state of an object is asked whether it would let the stored one be created.
// If it compared the two objects, a violation must also show in an update that changes nothing.
// A rule about the update itself, or about who makes it, would refuse every update in the same
// words, so it excuses nothing but the removal of finalizers that it does not itself guard.
func (x *exchange) oldViolations(ctx context.Context, m matched, now outcome) []decl.Violation {
	if x.request.Operation != decl.Update || m.StrictUpdates {
		return nil
	}
	unchanged := x.result.Summary
	unchanged.DryRun = true
	created := unchanged
	created.Operation, created.Subresource = decl.Create, ""
	ask := func(summary decl.Summary) []decl.Violation {
		old, err := x.oldObject(m.form)
		if err != nil || old == nil {
			return nil
		}
		return x.run(env.WithDryRun(ctx), m, summary, old, false).violations
	}
	if x.onlyRemovesFinalizers() {
		return ask(unchanged)
	}
	aboutState := slices.Contains(m.Operations, decl.Create) && !now.readUser && !m.Filter.Has(decl.User, decl.Group)
	if !aboutState || !x.passes(ctx, m.rule, &x.old) || !x.passes(ctx, m.rule, &x.object) {
		return nil
	}
	before := ask(created)
	if now.readOld && len(before) > 0 {
		standing := ask(unchanged)
		before = slices.DeleteFunc(before, func(v decl.Violation) bool { return !slices.Contains(standing, v) })
	}
	return before
}

func (x *exchange) passes(ctx context.Context, r *rule, d *document) bool {
	unmet, err := x.unmet(ctx, r, d)
	return unmet == nil && err == nil
}

func (x *exchange) onlyRemovesFinalizers() bool {
	type finalized struct {
		Metadata struct {
			Finalizers []string `json:"finalizers"`
		} `json:"metadata"`
	}
	var before, after finalized
	if codec.Unmarshal(x.request.OldObject, &before, codec.Options{}) != nil || codec.Unmarshal(x.request.Object, &after, codec.Options{}) != nil {
		return false
	}
	was, is := before.Metadata.Finalizers, after.Metadata.Finalizers
	if len(is) >= len(was) || slices.ContainsFunc(is, func(f string) bool { return !slices.Contains(was, f) }) {
		return false
	}
	changes, err := patch.DiffJSON(x.request.OldObject, x.request.Object)
	return err == nil && !slices.ContainsFunc(changes, func(op patch.Operation) bool {
		return !strings.HasPrefix(op.Path, "/metadata/finalizers") && !strings.HasPrefix(op.Path, "/metadata/managedFields")
	})
}
