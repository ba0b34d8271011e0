package robustness

import (
	"maps"
	"slices"
)

// The model says which objects must exist, from the steps alone. Between two settlings the app may have acted on any of
// the states that an owner went through, or on none. So the model keeps two bounds on each child, and they meet when it settles.

var (
	owners = []string{"a", "b"}
	slots  = []string{"x", "y", "p", "q", "role", "guard", "volume"}
)

type phase int

const (
	absent phase = iota
	living
	deleted // It may still be waiting for a finalizer.
)

type ownerState struct {
	phase    phase
	selected bool
	spec     spec
}

// bond says whether a child's life depends on its owner.
type bond int

const (
	owned    bond = iota
	restored      // It is owned, but has no reference to its present owner until the app has seen it.
	unsure        // It may have been adopted again, or have lost what told it from an owned one.
	orphaned
	foreign // Its marks are gone, and no spec asks for it again.
)

type childID struct{ owner, slot string }

func (id childID) name() string { return id.owner + "-" + id.slot }

type childState struct {
	// must says that the object which was there at the last settling is still there. may says that there can be one.
	must, may bool
	bond      bond
	role      string // of a binding, at the last settling
}

// contents is what a backup holds. Its values share nothing that is changed in place.
type contents struct {
	owners   map[string]ownerState
	children map[childID]childState
}

func (c contents) clone() contents { return contents{maps.Clone(c.owners), maps.Clone(c.children)} }

type model struct {
	contents
	style   style
	release release
	running bool
	backup  *contents
}

func newModel(s style) *model {
	return &model{contents: contents{map[string]ownerState{}, map[childID]childState{}}, style: s, running: true}
}

// allows reports whether a step makes sense now.
func (m *model) allows(s step) bool {
	owner, child := m.owners[s.owner], m.children[childID{s.owner, s.arg}]
	switch s.verb {
	case create:
		return owner.phase == absent
	case toggle:
		return owner.phase == living && child.bond != foreign
	case edit, setRole, empty, relabel, remove, slow:
		return owner.phase == living
	case takeAway:
		return owner.phase == living && child.must
	case restore:
		return m.backup != nil
	case upgrade, rollBack:
		return m.release.old == (s.verb == upgrade)
	case start:
		return !m.running
	case stop, crash, late, cut:
		return m.running
	}
	return true
}

func (m *model) apply(s step) {
	if s.owner != "" {
		m.applyToOwner(s)
	}
	switch s.verb {
	case backUp:
		m.backup = new(m.clone())
	case restore:
		m.restore()
		m.running = s.arg == "running"
	case upgrade, rollBack:
		m.release.old, m.running = s.verb == rollBack, true
	case rename:
		m.release.renames++
		m.running = true
	case start, stop, crash:
		m.running = s.verb == start
	}
	if m.running {
		m.eachChild(m.mightRun)
	}
}

func (m *model) applyToOwner(s step) {
	owner, id := m.owners[s.owner], childID{s.owner, s.arg}
	switch s.verb {
	case create:
		owner = ownerState{phase: living, selected: true, spec: firstSpecs[s.arg]}
		m.eachChild(func(id childID, child *childState) {
			if id.owner == s.owner && child.may && child.bond == owned {
				child.bond = restored // The garbage collector may not have reached it yet.
			}
		})
		if m.children[childID{s.owner, "y"}].bond == foreign {
			owner.spec.Items = without(owner.spec.Items, "y")
		}
	case toggle:
		list := &owner.spec.Items
		if resourceOf[s.arg] == secrets {
			list = &owner.spec.Extras
		}
		if slices.Contains(*list, s.arg) {
			*list = without(*list, s.arg)
		} else {
			*list = append(slices.Clone(*list), s.arg)
		}
	case edit:
		owner.spec.Value++
	case setRole:
		owner.spec.Role = s.arg
	case empty:
		owner.spec = spec{}
	case relabel:
		owner.selected = !owner.selected
	case remove:
		owner.phase = deleted
		if s.arg == "Background" && !m.style.finalizes {
			owner.phase = absent
		}
		m.cascade(s.owner, s.arg == "Orphan")
	case destroy:
		child := m.children[id]
		child.must = false
		m.children[id] = child
	case takeAway:
		owner.spec.Items = without(owner.spec.Items, s.arg)
		m.children[id] = childState{must: true, may: true, bond: foreign}
	}
	m.owners[s.owner] = owner
}

var firstSpecs = map[string]spec{
	"all": {oldSpec{Items: []string{"x", "y", "guard", "volume"}, Role: "view"}, []string{"p", "q"}},
	"few": {oldSpec{Items: []string{"x"}, Role: "edit"}, []string{"p"}},
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
}

func (m *model) eachChild(change func(childID, *childState)) {
	for _, owner := range owners {
		for _, slot := range slots {
			id := childID{owner, slot}
			child := m.children[id]
			change(id, &child)
			m.children[id] = child
		}
	}
}

func (m *model) cascade(owner string, orphaning bool) {
	m.eachChild(func(id childID, child *childState) {
		if id.owner != owner || !child.may || child.bond >= orphaned {
			return
		}
		child.must = child.must && orphaning
		if child.bond == restored {
			child.bond = unsure // The garbage collector knows nothing of it.
		} else if child.bond == owned && orphaning {
			child.bond = orphaned
		}
	})
}

func (m *model) restore() {
	m.contents = m.backup.clone()
	m.eachChild(func(_ childID, child *childState) {
		if child.bond == owned && child.may {
			child.bond = restored
		} else if child.bond == orphaned {
			child.bond = unsure // A restored orphan looks like any restored child.
		}
	})
}

// wants reports whether a run would apply a child.
func (m *model) wants(id childID) bool {
	owner := m.owners[id.owner]
	return owner.phase == living && owner.selected && slices.Contains(m.seenOf(owner).slots(), id.slot)
}

func (m *model) seenOf(owner ownerState) spec {
	if m.release.old {
		return owner.spec.oldSpec.known()
	}
	return owner.spec
}

// prunes reports whether the app would delete a child that it owns and does not want.
func (m *model) prunes(id childID) bool {
	switch owner := m.owners[id.owner]; {
	case owner.phase != living:
		return false
	case !owner.selected:
		return id.slot != "volume"
	default:
		return len(m.seenOf(owner).slots()) > 0 || m.style.prunesAll || id.slot == "role"
	}
}

// mightRun widens the bounds to what the app may do in the present state.
func (m *model) mightRun(id childID, child *childState) {
	switch {
	case m.wants(id):
		if !child.may {
			child.bond = owned
		} else if child.bond == orphaned {
			child.bond = unsure
		}
		child.may = true
		if id.slot == "role" && child.role != m.owners[id.owner].spec.Role {
			child.must = false // It is replaced.
		}
	case m.prunes(id) && child.bond < orphaned:
		child.must = false
	}
}

// settle narrows the bounds to what the app must have done in the end. It returns the children that have to be the same objects as before.
func (m *model) settle() (lasting []childID) {
	m.apply(step{verb: start})
	for name, owner := range m.owners {
		if owner.phase == deleted {
			m.owners[name] = ownerState{}
		}
	}
	m.eachChild(func(id childID, child *childState) {
		if child.must {
			lasting = append(lasting, id)
		}
		if child.bond == restored {
			child.bond = owned
		}
		if m.wants(id) {
			*child = childState{must: true, may: true, role: m.owners[id.owner].spec.Role}
		} else if child.bond == owned && (m.prunes(id) || m.owners[id.owner].phase == absent) {
			*child = childState{}
		}
	})
	return lasting
}
