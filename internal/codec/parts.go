package codec

import (
	"reflect"
	"slices"

	"github.com/pintle-dev/pintle/internal/codec/scan"
)

// A Part is a member of an object, or an element of a list.
type Part struct {
	Name string
	// Index is -1 for a member.
	Index int
	Value Value
}

// AppendParts appends the parts of a Target that are structs, or may hold some. Each is a Target too.
func (v Value) AppendParts(dst []Part) []Part {
	add := func(name string, index int, part Value) {
		part = part.Target()
		if part.plan != nil && part.plan.mayHoldStructs() {
			dst = append(dst, Part{name, index, part})
		}
	}
	switch form := v.Form(); {
	case form == Struct:
		for i := range v.plan.fields {
			f := &v.plan.fields[i]
			if !f.plan.mayHoldStructs() {
				continue
			}
			if q := f.written(v.p); q != nil {
				add(f.name, -1, Value{f.plan, q})
			}
		}
	case form == List && v.plan.mayHoldStructs():
		for n := range v.Len() {
			add("", n, v.Index(n))
		}
	case form == Map && v.plan.mayHoldStructs():
		names := make([]string, 0, v.plan.at(v.p).Len())
		for key := range v.plan.at(v.p).Seq() {
			names = append(names, key.String())
		}
		slices.Sort(names)
		for _, name := range names {
			add(name, -1, v.Member(name))
		}
	}
	return dst
}

func (t *plan) mayHoldStructs() bool {
	switch t.write {
	case opInterface:
		return true
	case opPointer, opSlice, opArray, opMap:
		t = t.elem
	}
	switch t.write {
	case opStruct, opPointer, opSlice, opArray, opMap:
		return true
	}
	return false
}

// Type returns v's Go type, or nil if v is absent.
func (v Value) Type() reflect.Type {
	if v.plan == nil {
		return nil
	}
	return v.plan.typ
}

// An Unknown is a member of a document that decoding passed over.
type Unknown struct {
	// Type is the Go type that has no field of that name.
	Type reflect.Type
	Name string
}

// AppendUnknowns appends the members of raw, at any depth, that did not reach v, which was decoded from it.
func (v Value) AppendUnknowns(dst []Unknown, raw []byte) []Unknown {
	return v.appendUnknowns(dst, raw, nil)
}

// appendUnknowns takes as owner the type with its own encoding that v is a part of, if there is one.
func (v Value) appendUnknowns(dst []Unknown, raw []byte, owner reflect.Type) []Unknown {
	v = v.Target()
	form, first := v.Form(), scan.At(raw, 0)
	switch {
	case first != '{' && first != '[':
	case form == Opaque:
		// What the type does not write again, it has not kept.
		written, _ := v.AppendJSON(nil)
		if parsed, err := Parse(written); err == nil {
			dst = parsed.appendUnknowns(dst, raw, v.plan.typ)
		}
	case form == List && first == '[':
		n := 0
		for element := range scan.Elements(raw) {
			if n < v.Len() {
				dst = v.Index(n).appendUnknowns(dst, element, owner)
			}
			n++
		}
	case (form == Struct || form == Map) && first == '{':
		for name, value := range scan.Members(raw) {
			member, known := v.decodedMember(string(name))
			switch {
			case known:
				dst = member.appendUnknowns(dst, value, owner)
			case owner != nil:
				dst = append(dst, Unknown{owner, string(name)})
			default:
				dst = append(dst, Unknown{v.plan.typ, string(name)})
			}
		}
	}
	return dst
}

// decodedMember is like Member, but also finds the fields that encoding would omit.
func (v Value) decodedMember(name string) (member Value, known bool) {
	if v.Form() == Map {
		member = v.Member(name)
		return member, !member.Absent()
	}
	f := v.plan.field(name)
	if f == nil {
		return Value{}, false
	}
	if q := f.in(v.p); q != nil {
		member = Value{f.plan, q}
	}
	return member, true
}
