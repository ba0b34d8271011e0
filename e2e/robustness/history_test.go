package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// verb is one sort of step.
type verb string

// What people do.
const (
	create   verb = "create"    // a Tenant with all children, or with few
	toggle   verb = "toggle"    // add a child to the spec, or take it out
	edit     verb = "edit"      // change what the ConfigMaps hold
	setRole  verb = "set-role"  // change a field that is fixed in the child
	empty    verb = "empty"     // take every child out of the spec
	relabel  verb = "relabel"   // leave the filter, or come back
	remove   verb = "delete"    // with a cascade mode
	tamper   verb = "tamper"    // change a child
	destroy  verb = "destroy"   // delete a child
	takeAway verb = "take-away" // strip a child's marks and reference, then take it out of the spec
	backUp   verb = "back-up"
	restore  verb = "restore" // into an emptied namespace
	upgrade  verb = "upgrade"
	rollBack verb = "roll-back"
	canary   verb = "canary" // install the old release's CRD without running it, as a failed rollout does too
	rename   verb = "rename"
)

// What happens to the app.
const (
	slow    verb = "slow"     // handlers stop part of the way through
	late    verb = "late"     // watches hold back their events
	catchUp verb = "catch-up" // the end of both
	cut     verb = "cut"      // watches break
	stop    verb = "stop"
	crash   verb = "crash" // it stops, and its last writes fail
	start   verb = "start"
	pause   verb = "pause"  // it gets a moment in which to act
	settle  verb = "settle" // it gets all the time that it needs, and the cluster is compared with the model
)

// step is one thing that happens. One that makes no sense where it stands is skipped, so any part of a history is a history.
type step struct {
	verb       verb
	owner, arg string
}

func (s step) String() string {
	return strings.Join(strings.Fields(fmt.Sprint(s.verb, " ", s.owner, " ", s.arg)), " ")
}

type history struct {
	seed  uint64
	style style
	steps []step
}

func (h history) String() string {
	steps := make([]string, len(h.steps))
	for i, s := range h.steps {
		steps[i] = s.String()
	}
	return fmt.Sprintf("%+v: %s", h.style, strings.Join(steps, "; "))
}

var choices = []struct {
	verb    verb
	weight  int
	ofOwner bool
	args    []string
}{
	{create, 5, true, []string{"all", "all", "few", "none"}},
	{toggle, 6, true, []string{"x", "y", "p", "q", "guard", "volume"}},
	{edit, 3, true, nil},
	{setRole, 3, true, []string{"view", "edit", ""}},
	{empty, 3, true, nil},
	{relabel, 4, true, nil},
	{remove, 5, true, []string{"Orphan", "Orphan", "Background", "Foreground"}},
	{tamper, 3, true, []string{"x", "p", "role", "guard"}},
	{destroy, 2, true, slots},
	{takeAway, 1, true, []string{"y"}},
	{backUp, 2, false, nil},
	{restore, 4, false, []string{"stopped", "stopped", "running"}},
	{upgrade, 2, false, nil},
	{rollBack, 2, false, nil},
	{canary, 1, false, nil},
	{rename, 2, false, nil},
	{slow, 4, true, []string{"0", "1", "3"}},
	{late, 4, false, []string{"owners", "children", "all"}},
	{catchUp, 2, false, nil},
	{cut, 1, false, nil},
	{stop, 2, false, nil},
	{crash, 2, false, nil},
	{start, 2, false, nil},
	{pause, 6, false, nil},
	{settle, 5, false, nil},
}

// draw returns the history of a seed.
func draw(seed uint64) history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := history{seed: seed, style: style{finalizes: random.IntN(2) == 0, prunesAll: random.IntN(3) == 0}}
	h.steps = []step{{create, "a", "all"}, {create, "b", "few"}, {verb: []verb{settle, backUp}[random.IntN(2)]}}
	var weighted []int
	for i, choice := range choices {
		weighted = append(weighted, slices.Repeat([]int{i}, choice.weight)...)
	}
	for range 10 + random.IntN(15) {
		choice := choices[weighted[random.IntN(len(weighted))]]
		next := step{verb: choice.verb}
		if choice.ofOwner {
			next.owner = []string{"a", "a", "b"}[random.IntN(3)]
		}
		if len(choice.args) > 0 {
			next.arg = choice.args[random.IntN(len(choice.args))]
		}
		h.steps = append(h.steps, next)
	}
	return h
}

// shrink drops ever smaller runs of steps for as long as the history still fails. firstFailing
// tries several histories at once, and returns the index of one that fails, or -1.
func shrink(h history, firstFailing func([]history) int) history {
	for size := (len(h.steps) + 1) / 2; size > 0; {
		var shorter []history
		for from := 0; from < len(h.steps); from += size {
			candidate := h
			candidate.steps = slices.Delete(slices.Clone(h.steps), from, min(from+size, len(h.steps)))
			shorter = append(shorter, candidate)
		}
		if i := firstFailing(shorter); i >= 0 {
			h = shorter[i]
			size = min(size, (len(h.steps)+1)/2)
		} else {
			size /= 2
		}
	}
	return h
}
