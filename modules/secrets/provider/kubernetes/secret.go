package kubernetes

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// absent lets a deletionPolicy act on extract but not on data, as in External Secrets Operator.
type absent struct{}

func (absent) Value(string) ([]byte, error) {
	return nil, fmt.Errorf("%w: the Secret does not exist", provider.ErrNoProperty)
}
func (absent) Map(string) (map[string][]byte, error) { return nil, provider.ErrNotFound }

type secret map[string][]byte

// whole puts a value that is not text in base64.
func (s secret) whole() []byte {
	texts := make(map[string]string, len(s))
	for key, value := range s {
		if texts[key] = string(value); !utf8.Valid(value) {
			texts[key] = base64.StdEncoding.EncodeToString(value)
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(texts) // strings always encode
	return bytes.TrimSpace(out.Bytes())
}

func (s secret) Value(property string) ([]byte, error) {
	if property == "" {
		return s.whole(), nil
	}
	if value, found := s[property]; found {
		return value, nil
	}
	for end := strings.LastIndex(property, "."); end > 0; end = strings.LastIndex(property[:end], ".") {
		if value, found := s[property[:end]]; found {
			return provider.JSON(value).Value(property[end+1:])
		}
	}
	return nil, fmt.Errorf("%w: %q", provider.ErrNoProperty, property)
}

// Map leaves the members of a property as JSON, quotes included, as External Secrets Operator does.
func (s secret) Map(property string) (map[string][]byte, error) {
	if property == "" {
		return s, nil
	}
	value, err := s.Value(property)
	if err != nil {
		return nil, err
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) != nil {
		return nil, errors.New("the value is not a JSON object")
	}
	values := map[string][]byte{}
	for name, raw := range members {
		var compact bytes.Buffer
		_ = json.Compact(&compact, raw) // it was just parsed
		values[name] = compact.Bytes()
	}
	return values, nil
}
