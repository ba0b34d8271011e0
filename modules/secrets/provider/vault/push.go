package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"

	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonedit"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

const markField = "custom_metadata"

var mark = map[string]string{"managed-by": "external-secrets"}

// stored is a secret as a push finds it. data is nil if there is none.
type stored struct {
	data    object
	version int64
	marked  bool
	custom  map[string]string
}

func (c *client) pushed(ctx context.Context, key string) (s stored, err error) {
	var m metadata
	// The version is read first, so that a write in between fails the check-and-set.
	if c.versioned() {
		if m, err = c.metadata(ctx, key); err != nil && !errors.Is(err, provider.ErrNotFound) {
			return s, err
		}
	}
	if s.data, err = c.data(ctx, key, ""); err != nil && !errors.Is(err, provider.ErrNotFound) {
		return s, err
	}
	if !c.versioned() {
		_ = json.Unmarshal(s.data[markField], &m.Custom) // anything else is no mark
		delete(s.data, markField)
	}
	s.version, s.custom, s.marked = m.Version, m.Custom, m.Custom["managed-by"] == mark["managed-by"]
	if !s.marked && (s.data != nil || s.version > 0) {
		return s, provider.ErrNotManaged
	}
	return s, nil
}

// same ignores the order of members and the escapes in strings, which Vault does not keep.
func same(a, b object) bool {
	parse := func(o object) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(encode(o)))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it was just encoded
		return value
	}
	return reflect.DeepEqual(parse(a), parse(b))
}

func (c *client) put(ctx context.Context, key string, before stored, data object) error {
	if before.data != nil && same(before.data, data) {
		return nil
	}
	if !c.versioned() {
		data[markField] = encode(mark)
	} else {
		if !before.marked {
			custom := map[string]string{} // Vault replaces all of it
			maps.Copy(custom, before.custom)
			maps.Copy(custom, mark)
			body := encode(map[string]map[string]string{markField: custom})
			if _, err := c.call(ctx, request{method: http.MethodPost, path: c.pathOf("metadata", key), body: body}); err != nil {
				return err
			}
		}
		data = object{"data": encode(data), "options": fmt.Appendf(nil, `{"cas":%d}`, before.version)}
	}
	_, err := c.call(ctx, request{method: http.MethodPost, path: c.pathOf("data", key), body: encode(data)})
	return err
}

func (c *client) Write(ctx context.Context, item provider.Item) error {
	before, err := c.pushed(ctx, item.Key)
	if err != nil {
		return err
	}
	data := object{}
	if item.Property != "" {
		maps.Copy(data, before.data)
		if data[item.Property], err = jsonedit.Text(item.Value); err != nil {
			return err
		}
	} else if json.Unmarshal(item.Value, &data) != nil || data == nil {
		return errors.New("only a JSON object can be stored in Vault: name a property for any other value")
	}
	return c.put(ctx, item.Key, before, data)
}

func (c *client) Remove(ctx context.Context, item provider.Item) error {
	key, property := item.Key, item.Property
	before, err := c.pushed(ctx, key)
	if errors.Is(err, provider.ErrNotManaged) {
		return nil
	} else if err != nil || !before.marked {
		return err
	}
	if property != "" && before.data == nil && before.version > 0 {
		return nil // the latest version is deleted, and its other properties may yet be brought back
	}
	rest := maps.Clone(before.data)
	if delete(rest, property); property != "" && len(rest) > 0 {
		return c.put(ctx, key, before, rest)
	}
	_, err = c.call(ctx, request{method: http.MethodDelete, path: c.pathOf("metadata", key)})
	return err
}
