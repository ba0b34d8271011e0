package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// Field is a value for a path such as spec.rules[0].from.
type Field struct {
	path  []step
	value any
}

// step is a member, or with no name an index.
type step struct {
	name  string
	index int
}

const maxIndex = 10000

var segment = regexp.MustCompile(`^([^.\[\]]+)((?:\[\d+\])*)$`)

// IsContent reports whether a template may set a top-level field.
func IsContent(field string) bool {
	switch strings.ToLower(field) {
	case "apiversion", "kind", "metadata", "status":
		return false
	}
	return true
}

func parsePath(path string) (steps []step, err error) {
	for part := range strings.SplitSeq(path, ".") {
		m := segment.FindStringSubmatch(part)
		if m == nil {
			return nil, errors.New("is not a path such as spec.rules[0].from")
		}
		steps = append(steps, step{name: m[1]})
		for _, digits := range number.FindAllString(m[2], -1) {
			index, err := strconv.Atoi(digits)
			if err != nil || index > maxIndex {
				return nil, fmt.Errorf("an index may be at most %d", maxIndex)
			}
			steps = append(steps, step{index: index})
		}
	}
	if len(steps) > maxDepth {
		return nil, fmt.Errorf("may have at most %d steps", maxDepth)
	}
	if !IsContent(steps[0].name) {
		return nil, fmt.Errorf("may not reach %s", steps[0].name)
	}
	return steps, nil
}

// CheckPath checks the target of a templateFrom.
func CheckPath(path string) error {
	_, err := parsePath(path)
	return err
}

func fieldOf(path string, out []byte) (f Field, err error) {
	var raw json.RawMessage
	if ParseYAML(out, &raw) != nil || kubejson.Unmarshal(raw, &f.value) != nil {
		return f, errors.New("the output is not YAML")
	}
	f.path, err = parsePath(path)
	return f, err
}

// Set puts the field into an object. A top-level field is replaced; below that, maps are merged one level deep.
func (f Field) Set(object map[string]any) {
	if len(f.path) == 1 {
		delete(object, f.path[0].name)
	}
	put(object, f.path, runtime.DeepCopyJSONValue(f.value))
}

func put(node any, path []step, value any) any {
	members, isMap := node.(map[string]any)
	switch {
	case len(path) == 0:
		if added, ok := value.(map[string]any); ok && isMap {
			maps.Copy(members, added)
			return members
		}
		return value
	case path[0].name != "":
		if !isMap {
			members = map[string]any{}
		}
		members[path[0].name] = put(members[path[0].name], path[1:], value)
		return members
	}
	list, _ := node.([]any)
	i := path[0].index
	list = append(list, make([]any, max(0, i+1-len(list)))...)
	list[i] = put(list[i], path[1:], value)
	return list
}
