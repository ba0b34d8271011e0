package admission

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/patch"
	"github.com/pintle-dev/pintle/internal/ratchet"
)

// tolerate splits a rule's violations into those that count, and old ones that the update leaves as they were.
//
// A rule about the state of an object is asked whether it would let the stored one be created.
// If it compared the two objects, a violation must also show in an update that changes nothing.
// A rule about the update itself, or about who makes it, would refuse every update in the same
// words, so it excuses nothing but the removal of finalizers that it does not itself guard.
func (x *exchange) tolerate(ctx context.Context, m matched, now outcome) (counted []decl.Violation, tolerated []Finding) {
	if x.request.Operation != decl.Update || m.StrictUpdates {
		return now.violations, nil
	}
	if x.onlyRemovesFinalizers() {
		counted, standing := ratchet.Split(now.violations, x.askOfStored(ctx, m, x.result.Summary))
		return counted, asTolerated(standing)
	}
	aboutState := slices.Contains(m.Operations, decl.Create) && !now.readUser && !m.Filter.Has(decl.User, decl.Group)
	if !aboutState || !x.passes(ctx, m.rule, &x.old) || !x.passes(ctx, m.rule, &x.object) {
		return now.violations, nil
	}
	before := x.askOfStored(ctx, m, x.asCreation())
	counted, standing := ratchet.Split(now.violations, before)
	if now.readOld && len(standing) > 0 {
		var ofTheUpdate []decl.Violation
		ofTheUpdate, standing = ratchet.Split(standing, x.askOfStored(ctx, m, x.result.Summary))
		counted = append(counted, ofTheUpdate...)
	}

	reasons := x.changedViolations(ctx, m, now, before, standing)
	for _, v := range standing {
		if why := reasons[v]; why != "" {
			counted = append(counted, v)
			x.result.warn(v.String() + " (an old violation may stay only as it is, and " + why + ")")
		} else {
			tolerated = append(tolerated, Finding{Violation: v, Outcome: Tolerated})
		}
	}
	return counted, tolerated
}

func asTolerated(violations []decl.Violation) []Finding {
	var findings []Finding
	for _, v := range violations {
		findings = append(findings, Finding{Violation: v, Outcome: Tolerated})
	}
	return findings
}

// changedViolations says why each of the standing violations that the update touches cannot be excused.
func (x *exchange) changedViolations(ctx context.Context, m matched, now outcome, before, standing []decl.Violation) map[decl.Violation]string {
	standing = slices.DeleteFunc(slices.Clone(standing), func(v decl.Violation) bool {
		_, exempt := x.exemption(m, v.Container)
		return exempt
	})
	if len(standing) == 0 {
		return nil
	}
	update := ratchet.Update{
		Stored: x.request.OldObject, Object: x.request.Object, Type: m.Type,
		Violations: before, Joined: now.joined, KeysRead: now.keysRead,
		Judge: func(object []byte) ([]decl.Violation, bool) {
			o := x.rehearse(ctx, m, x.asCreation(), object)
			return x.forgiveDebugContainers(ctx, m, x.asCreation(), object, o), o.err == nil
		},
	}
	if x.request.Subresource == decl.Scale && len(x.transfers) > 0 {
		update.Replicas = x.transfers[0].to
	}
	if deadline, limited := ctx.Deadline(); limited {
		// A slow rule must leave time for its own verdict, and for the rules after it.
		update.SearchUntil = time.Now().Add(time.Until(deadline) / 4)
	}
	reasons, err := ratchet.Changed(update, standing)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		return reasons
	}
	reasons = map[decl.Violation]string{}
	for _, v := range standing {
		reasons[v] = "that could not be established: " + err.Error()
	}
	return reasons
}

func (x *exchange) asCreation() decl.Summary {
	summary := x.result.Summary
	summary.Operation, summary.Subresource = decl.Create, ""
	return summary
}

// askOfStored returns what the rule has against the stored object, in a request like the summary's.
func (x *exchange) askOfStored(ctx context.Context, m matched, summary decl.Summary) []decl.Violation {
	old, err := x.oldObject(m.form)
	if err != nil || old == nil {
		return nil
	}
	return x.forgiveDebugContainers(ctx, m, summary, x.request.OldObject, x.rehearseDecoded(ctx, m, summary, old))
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
	if codec.Unmarshal(x.request.OldObject, &before, codec.Options{}) != nil {
		return false
	}
	if codec.Unmarshal(x.request.Object, &after, codec.Options{}) != nil {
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
