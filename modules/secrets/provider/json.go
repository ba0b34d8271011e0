package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// JSON is a secret of any bytes, which has properties if it is a JSON object.
// A property is a member's name, or else a gjson path.
type JSON []byte

// maxPathGrowth bounds the parts of a gjson path that can each multiply the size of its result.
const maxPathGrowth = 6

// Value implements [Secret].
func (j JSON) Value(property string) ([]byte, error) {
	if property == "" {
		return j, nil
	}
	found := gjson.GetBytes(j, gjson.Escape(property))
	if !found.Exists() {
		growth := strings.Count(property, "@")
		if strings.ContainsAny(property, "[{") {
			growth += strings.Count(property, ",")
		}
		if growth > maxPathGrowth {
			return nil, fmt.Errorf("a property may have at most %d modifiers and selections", maxPathGrowth)
		}
		found = gjson.GetBytes(j, property)
	}
	if !found.Exists() {
		return nil, fmt.Errorf("%w: %q", ErrNoProperty, property)
	}
	return []byte(found.String()), nil
}

// Map implements [Secret]. Strings lose their quotes, null is empty, and other members stay JSON.
func (j JSON) Map(property string) (map[string][]byte, error) {
	value, err := j.Value(property)
	if err != nil {
		return nil, err
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) != nil || members == nil {
		return nil, errors.New("the value is not a JSON object")
	}
	values := make(map[string][]byte, len(members))
	for name, raw := range members {
		var text string
		if values[name] = raw; json.Unmarshal(raw, &text) == nil {
			values[name] = []byte(text)
		}
	}
	return values, nil
}
