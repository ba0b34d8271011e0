// Package jsonedit changes one property of a pushed secret, and leaves the others as they are.
package jsonedit

import (
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"
)

type object = map[string]json.RawMessage

var errNotText = errors.New("a value is not UTF-8 text, so JSON cannot hold it: encode it in a template")

// Set returns the document with a property set to a string, or the value itself for no property.
// A dotted name is a path, unless a member has that very name.
func Set(document []byte, property string, value []byte) ([]byte, error) {
	if value == nil {
		return nil, errNotText
	}
	if property == "" {
		return value, nil
	}
	members := object{}
	if len(document) > 0 && (json.Unmarshal(document, &members) != nil || members == nil) {
		return nil, errors.New("the secret is not a JSON object, so it has no properties")
	}
	var err error
	if first, rest, nested := strings.Cut(property, "."); nested && rest != "" && members[property] == nil {
		members[first], err = Set(members[first], rest, value)
	} else {
		members[property], err = Text(value)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(members)
}

// Text returns a value as a JSON string. It refuses bytes that JSON would corrupt.
func Text(value []byte) (json.RawMessage, error) {
	if value == nil || !utf8.Valid(value) {
		return nil, errNotText
	}
	return json.Marshal(string(value))
}

// Without returns the document less a property, or nil if nothing is left.
func Without(document []byte, property string) []byte {
	var members object
	if property == "" {
		return nil
	}
	if json.Unmarshal(document, &members) != nil {
		return document
	}
	first, rest, nested := strings.Cut(property, ".")
	switch {
	case members[property] != nil:
		delete(members, property)
	case !nested || rest == "" || members[first] == nil:
		return document
	default:
		if members[first] = Without(members[first], rest); members[first] == nil {
			delete(members, first)
		}
	}
	if len(members) == 0 {
		return nil
	}
	edited, _ := json.Marshal(members) // they were just parsed
	return edited
}
