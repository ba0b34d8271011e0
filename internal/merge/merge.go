// Package merge lays a partial Go value over a whole one.
package merge

import (
	"encoding"
	"encoding/json"
	"reflect"
)

// Into sets in dst whatever is not zero in src. Structs and maps merge member by member,
// and lists of named things element by element; other values replace. dst may keep parts of src.
func Into[T any](dst, src *T) {
	// The whole is never replaced, even if its type encodes itself.
	overlayFields(reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem())
}

// overlayFields merges the fields of a struct that JSON can see.
func overlayFields(dst, src reflect.Value) {
	for i := range src.NumField() {
		if field := src.Type().Field(i); field.IsExported() {
			overlay(dst.Field(i), src.Field(i))
		} else if isEmbeddedStruct(field) {
			overlayFields(dst.Field(i), src.Field(i))
		}
	}
}

func isEmbeddedStruct(f reflect.StructField) bool {
	return f.Anonymous && f.Type.Kind() == reflect.Struct
}

func overlay(dst, src reflect.Value) {
	if src.IsZero() {
		return
	}
	if dst.IsZero() || !mergeable(dst, src) {
		dst.Set(src)
		return
	}
	switch src.Kind() {
	case reflect.Pointer:
		overlay(dst.Elem(), src.Elem())
	case reflect.Interface:
		dst.Set(merged(dst.Elem(), src.Elem()))
	case reflect.Struct:
		overlayFields(dst, src)
	case reflect.Map:
		for key, value := range src.Seq2() {
			if have := dst.MapIndex(key); have.IsValid() && !value.IsZero() {
				value = merged(have, value)
			}
			dst.SetMapIndex(key, value)
		}
	case reflect.Slice:
		overlayNamed(dst, src)
	}
}

func merged(dst, src reflect.Value) reflect.Value {
	result := reflect.New(dst.Type()).Elem()
	result.Set(dst)
	overlay(result, src)
	return result
}

var (
	marshaler     = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)

// mergeable is false for values that stand as one, such as a Quantity or a list of arguments.
func mergeable(dst, src reflect.Value) bool {
	switch src.Kind() {
	case reflect.Pointer, reflect.Interface:
		return !src.IsNil() && !dst.IsNil() && src.Elem().Type() == dst.Elem().Type() && mergeable(dst.Elem(), src.Elem())
	case reflect.Map:
		return true
	case reflect.Struct:
		_, unstructured := src.Type().FieldByName("Object")
		pointer := reflect.PointerTo(src.Type())
		return !pointer.Implements(marshaler) && !pointer.Implements(textMarshaler) || unstructured && src.NumField() == 1
	case reflect.Slice:
		for _, element := range src.Seq2() {
			if Name(element) == "" {
				return false
			}
		}
		return src.Len() > 0
	}
	return false
}

func overlayNamed(dst, src reflect.Value) {
next:
	for _, element := range src.Seq2() {
		for _, have := range dst.Seq2() {
			if Name(have) == Name(element) {
				if replacesWhole(element.Type()) {
					have.Set(element)
				} else {
					overlay(have, element)
				}
				continue next
			}
		}
		dst.Set(reflect.Append(dst, element))
	}
}

// replacesWhole picks the elements that hold one of several sources, of which a merge would leave two.
func replacesWhole(t reflect.Type) bool {
	return t.PkgPath() == "k8s.io/api/core/v1" && (t.Name() == "EnvVar" || t.Name() == "Volume")
}

// Name returns what identifies a list element: its mount path, or else its name. It is empty if it has neither.
func Name(element reflect.Value) string {
	for element.Kind() == reflect.Interface || element.Kind() == reflect.Pointer {
		element = element.Elem()
	}
	for _, key := range [...][2]string{{"MountPath", "mountPath"}, {"Name", "name"}} {
		var name reflect.Value
		switch {
		case element.Kind() == reflect.Struct:
			name = element.FieldByName(key[0])
		case element.Kind() == reflect.Map && element.Type().Key() == reflect.TypeFor[string]():
			name = element.MapIndex(reflect.ValueOf(key[1]))
		}
		if name.Kind() == reflect.Interface {
			name = name.Elem()
		}
		if name.Kind() == reflect.String {
			return name.String()
		}
	}
	return ""
}
