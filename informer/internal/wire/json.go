package wire

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// This scanner only finds where values end, at any depth. Validation and limits
// are left to the decoder, so that one odd object cannot end a whole watch.

func skipSpace(data []byte) []byte {
	for len(data) > 0 && (data[0] == ' ' || data[0] == '\n' || data[0] == '\t' || data[0] == '\r') {
		data = data[1:]
	}
	return data
}

// stringEnd returns the index after the string that opens at data[i], or -1.
func stringEnd(data []byte, i int) int {
	for i++; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return -1
}

// cutValue splits data after its first value, and skips the space around it.
func cutValue(data []byte) (value, rest []byte, err error) {
	data = skipSpace(data)
	depth := 0
	for i := 0; i < len(data); {
		switch data[i] {
		case '"':
			if i = stringEnd(data, i); i < 0 {
				return nil, nil, errJSON
			}
		case '{', '[':
			depth++
			i++
		case '}', ']':
			depth--
			i++
		default:
			if depth > 0 {
				i++
				continue
			}
			// It also ends at a quote or a bracket, or the scan of what encloses it would see other bounds.
			if i = bytes.IndexAny(data, ",}] \t\r\n\"{["); i <= 0 {
				return nil, nil, errJSON
			}
		}
		if depth == 0 {
			return data[:i], skipSpace(data[i:]), nil
		} else if depth < 0 {
			break
		}
	}
	return nil, nil, errJSON
}

// eachPart walks an object or array; null counts as empty. part consumes one
// member or element and returns what follows it.
func eachPart(data []byte, opening, closing byte, part func([]byte) ([]byte, error)) error {
	data = skipSpace(data)
	if string(data) == "null" {
		return nil
	}
	if len(data) == 0 || data[0] != opening {
		return errJSON
	}
	if data = skipSpace(data[1:]); len(data) > 0 && data[0] == closing {
		return nil
	}
	for {
		rest, err := part(data)
		switch {
		case err != nil:
			return err
		case len(rest) > 0 && rest[0] == closing:
			return nil
		case len(rest) == 0 || rest[0] != ',':
			return errJSON
		}
		data = rest[1:]
	}
}

func eachElement(array []byte, f func(value []byte) error) error {
	return eachPart(array, '[', ']', func(data []byte) ([]byte, error) {
		value, rest, err := cutValue(data)
		if err != nil {
			return nil, err
		}
		return rest, f(value)
	})
}

type member struct {
	key       []byte // unquoted
	quotedKey []byte
	value     []byte
}

func eachMember(object []byte, f func(member) error) error {
	return eachPart(object, '{', '}', func(data []byte) ([]byte, error) {
		quoted, rest, err := cutValue(data)
		if err != nil || quoted[0] != '"' || len(rest) == 0 || rest[0] != ':' {
			return nil, errJSON
		}
		value, rest, err := cutValue(rest[1:])
		if err != nil {
			return nil, err
		}
		return rest, f(member{key: unquote(quoted), quotedKey: quoted, value: value})
	})
}

// unquote returns a string value's text, and nothing for any other value.
func unquote(value []byte) []byte {
	if value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil
	}
	return []byte(text)
}

// filterObject copies an object, leaving each member to f.
func (p *parser) filterObject(object []byte, f func(member) error) error {
	p.out = append(p.out, '{')
	err := eachMember(object, f)
	p.out = append(p.out, '}')
	return err
}

func (p *parser) writeKey(m member) {
	if p.out[len(p.out)-1] != '{' {
		p.out = append(p.out, ',')
	}
	p.out = append(append(p.out, m.quotedKey...), ':')
}

func (p *parser) writeMember(m member) {
	p.writeKey(m)
	p.out = append(p.out, m.value...)
}

func (p *parser) jsonObject(object []byte) error {
	return p.filterObject(object, func(m member) error {
		switch string(m.key) {
		case "apiVersion", "kind":
		case "metadata":
			p.writeKey(m)
			return p.filterObject(m.value, p.jsonMetadataMember)
		default:
			if !p.trim.MetadataOnly {
				p.writeMember(m)
			}
		}
		return nil
	})
}

func (p *parser) jsonMetadataMember(m member) error {
	var err error
	switch string(m.key) {
	case "name":
		p.Name = string(unquote(m.value))
	case "namespace":
		p.Namespace = string(unquote(m.value))
	case "uid":
		p.UID = string(unquote(m.value))
	case "resourceVersion":
		p.ResourceVersion = string(unquote(m.value))
	case "generation":
		p.Generation, _ = strconv.ParseInt(string(m.value), 10, 64)
	case "deletionTimestamp":
		p.Terminating = string(m.value) != "null"
	case "deletionGracePeriodSeconds":
		p.HasGrace = string(m.value) != "null" && string(m.value) != "0"
	case "finalizers":
		p.HasFinalizers = bytes.IndexByte(m.value, '"') >= 0
	case "managedFields":
		if !p.trim.ManagedFields {
			return nil
		}
	case "labels":
		err = eachMember(m.value, func(label member) error {
			p.addLabel(label.key, unquote(label.value))
			return nil
		})
	case "ownerReferences":
		err = eachElement(m.value, p.jsonOwner)
	case "annotations":
		p.writeKey(m)
		return p.filterObject(m.value, func(annotation member) error {
			if p.noteAnnotation(annotation.key) {
				p.writeMember(annotation)
			}
			return nil
		})
	}
	p.writeMember(m)
	return err
}

func (p *parser) jsonOwner(reference []byte) error {
	uid, controller, err := twoMembers(reference, "uid", "controller")
	if string(controller) == "true" {
		p.ControllerUID = string(unquote(uid))
	}
	return err
}

// twoMembers returns the values of the members named a and b; null if absent.
func twoMembers(object []byte, a, b string) (first, second []byte, err error) {
	first, second = null, null
	err = eachMember(object, func(m member) error {
		switch string(m.key) {
		case a:
			first = m.value
		case b:
			second = m.value
		}
		return nil
	})
	return first, second, err
}

var null = []byte("null")

// TypeOf returns the apiVersion and kind of a JSON object.
func TypeOf(object []byte) (apiVersion, kind string, err error) {
	v, k, err := twoMembers(object, "apiVersion", "kind")
	return string(unquote(v)), string(unquote(k)), err
}

func jsonPage(list []byte) (Page, error) {
	metadata, items, err := twoMembers(list, "metadata", "items")
	if err != nil {
		return Page{}, err
	}
	version, next, err := twoMembers(metadata, "resourceVersion", "continue")
	if err != nil {
		return Page{}, err
	}
	page := Page{ResourceVersion: string(unquote(version)), Continue: string(unquote(next))}
	err = eachElement(items, func(item []byte) error {
		page.Items = append(page.Items, Raw{Data: item, JSON: true})
		return nil
	})
	return page, err
}

func jsonEvent(line []byte) (Event, error) {
	typ, object, err := twoMembers(line, "type", "object")
	return Event{Type: string(unquote(typ)), Object: Raw{Data: object, JSON: true}}, err
}
