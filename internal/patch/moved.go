package patch

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/listkey"
)

// An inventory lists the structs of a whole object, to find where one was copied or moved from.
type inventory struct {
	// root is nil for the edited object, which has no JSON.
	root   *node
	parts  []codec.Part // level by level
	parent []int        // by index in parts
	byType map[reflect.Type]*kindred
}

// kindred indexes the structs of one type by their places in an inventory's parts.
type kindred struct {
	byMark owners
	// unmarked holds, by their JSON, the originals that have unknown fields and no text.
	unmarked map[string]int
}

// newInventory covers one member of the object, or all if only is empty.
func newInventory(root *node, object codec.Value, only string) *inventory {
	const usualParts = 128
	o := &inventory{
		root: root, byType: map[reflect.Type]*kindred{},
		parts:  append(make([]codec.Part, 0, usualParts), codec.Part{Value: object.Target()}),
		parent: make([]int, 1, usualParts),
	}
	for k := 0; k < len(o.parts); k++ {
		if k > 0 && o.parent[k] == 0 && only != "" && o.parts[k].Name != only {
			continue
		}
		o.parts = o.parts[k].Value.AppendParts(o.parts)
		for len(o.parent) < len(o.parts) {
			o.parent = append(o.parent, k)
		}
	}
	return o
}

func (o *inventory) ofType(t reflect.Type) *kindred {
	if known := o.byType[t]; known != nil {
		return known
	}
	found := &kindred{byMark: owners{}, unmarked: map[string]int{}}
	isOriginal := o.root != nil
	var marks []codec.Mark
	for k, part := range o.parts {
		// A struct in a field of its own keeps its unknown fields in that field, so it is nobody's source.
		if part.Value.Type() != t || isOriginal && o.parts[o.parent[k]].Value.Form() == codec.Struct {
			continue
		}
		marks = part.Value.AppendMarks(marks[:0])
		found.byMark.add(marks, k)
		if isOriginal && len(marks) == 0 && !listkey.IsKubernetes(t) && len(o.source(k).unknowns) > 0 {
			data, _ := part.Value.AppendJSON(nil) // It was decoded from JSON.
			found.unmarked[string(data)] = k
		}
	}
	o.byType[t] = found
	return found
}

// nodeAt returns a part's JSON, or nil if a type's own decoding has put it elsewhere.
func (o *inventory) nodeAt(k int) *node {
	if k == 0 {
		return o.root
	}
	parent := o.nodeAt(o.parent[k])
	if parent == nil {
		return nil
	}
	step := o.parts[k].Name
	if o.parts[k].Index >= 0 {
		step = strconv.Itoa(o.parts[k].Index)
	}
	child, _ := parent.child(step)
	return child
}

// A source is an original with unknown fields that a new struct may stem from. The zero value stands for none.
type source struct {
	value    codec.Value
	raw      []byte
	unknowns []codec.Unknown
	// byMarks says that the new struct has marks of it, and certain that it does stem from it.
	byMarks, certain bool
}

func (o *inventory) source(k int) source {
	found := o.nodeAt(k)
	if found == nil {
		return source{}
	}
	value := o.parts[k].Value
	return source{value: value, raw: found.raw, unknowns: value.AppendUnknowns(nil, found.raw)}
}

// sourceOf looks for the original of a Target that has no place of its own in the document.
func (d *differ) sourceOf(v codec.Value) source {
	if d.complete || v.Form() != codec.Struct {
		return source{}
	}
	marks, builtIn := v.AppendMarks(nil), listkey.IsKubernetes(v.Type())
	if len(marks) == 0 && builtIn {
		return source{}
	}
	if d.originals == nil {
		d.originals = newInventory(&node{raw: d.raw}, d.before, d.only)
	}
	kin := d.originals.ofType(v.Type())
	if len(marks) == 0 && len(kin.unmarked) > 0 {
		data, _ := v.AppendJSON(nil) // Emitting the struct reports the error, with its path.
		if k, found := kin.unmarked[string(data)]; found {
			return d.originals.source(k)
		}
	}

	claims := kin.claimsOf(marks)
	for _, c := range claims {
		s := d.originals.source(c.i)
		if len(s.unknowns) == 0 {
			continue
		}
		s.byMarks = true
		s.certain = len(claims) == 1 && (s.value.Same(v) || c.own > 0 && d.livesOnInOne(s.value))
		// A new element may well borrow a field or two. One of Kubernetes' own is a copy if it has most of an original.
		if builtIn && !s.certain {
			s.certain = 2*c.own > ownMembers(s.value)
		}
		if s.certain || !builtIn {
			return s
		}
	}
	return source{}
}

// claimsOf returns the claims that one struct's marks make. Nested marks count only if there are no others.
func (k *kindred) claimsOf(marks []codec.Mark) []claim {
	var claims []claim
	positions := map[int]int{}
	for _, mark := range marks {
		i := k.byMark.of(mark)
		if i == unmatched {
			continue
		}
		if _, claimed := positions[i]; !claimed {
			positions[i] = len(claims)
			claims = append(claims, claim{i: i})
		}
		claims[positions[i]].count(mark, false)
	}
	isNested := func(c claim) bool { return c.own == 0 }
	if slices.ContainsFunc(claims, func(c claim) bool { return !isNested(c) }) {
		return slices.DeleteFunc(claims, isNested)
	}
	return claims
}

// livesOnInOne reports whether a single struct of the edited object has all that is left of an original's own marks.
// Then the original was moved, not copied.
func (d *differ) livesOnInOne(original codec.Value) bool {
	if d.results == nil {
		// A value with a cycle has no encoding, and its inventory would have no end.
		if _, err := d.after.AppendJSON(nil); err != nil {
			return false
		}
		d.results = newInventory(nil, d.after, d.only)
	}
	holders, sole := d.results.ofType(original.Type()).byMark, unmatched
	for _, mark := range original.AppendMarks(nil) {
		holder, held := holders[mark]
		if mark.Nested || !held {
			continue
		}
		if holder == unmatched || sole != unmatched && holder != sole {
			return false
		}
		sole = holder
	}
	return sole != unmatched
}

func ownMembers(v codec.Value) int {
	var all claim
	for _, mark := range v.AppendMarks(nil) {
		all.count(mark, false)
	}
	return all.own
}

// restoreMoved follows the writing of a new value. It gives back their unknown fields to the structs
// in it that were copied or moved there from a list or a map.
func (d *differ) restoreMoved(v codec.Value) error {
	s := d.sourceOf(v)
	switch {
	case len(s.unknowns) == 0:
		return d.restoreMovedParts(v)
	case !s.certain:
		return d.ambiguous(s.unknowns, true)
	}
	if last := &d.patch[len(d.patch)-1]; last.Path == string(d.path) {
		last.Value = bytes.Clone(s.raw)
	} else {
		d.emit(opReplace, bytes.Clone(s.raw))
	}
	return d.value(s.raw, s.value, v, listkey.List{})
}

func (d *differ) restoreMovedParts(v codec.Value) error {
	if d.complete {
		return nil
	}
	parent := len(d.path)
	for _, part := range v.AppendParts(nil) {
		if part.Index >= 0 {
			d.enterElement(part.Index)
		} else {
			d.enterMember(part.Name)
		}
		if err := d.restoreMoved(part.Value); err != nil {
			return err
		}
		d.path = d.path[:parent]
	}
	return nil
}
