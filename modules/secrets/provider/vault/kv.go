package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonedit"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

type object = map[string]json.RawMessage

func (c *client) versioned() bool { return c.Version != "v1" }

// pathOf returns where a key is read. area is "data" or "metadata", and counts only in KV 2.
func (c *client) pathOf(area, key string) string {
	mount := strings.Trim(c.Path, "/")
	if mount != "" {
		if rest, found := strings.CutPrefix(key, mount+"/"); found {
			if key = rest; c.versioned() {
				key = strings.TrimPrefix(key, "data/")
			}
		}
	}
	switch {
	case !c.versioned():
		return mount + "/" + key
	case mount != "":
		mount = strings.TrimSuffix(mount, "/data")
	case strings.Contains(key, "/data/"):
		mount, key, _ = strings.Cut(key, "/data/")
	default:
		mount, key, _ = strings.Cut(strings.TrimPrefix(key, "/"), "/")
	}
	return mount + "/" + area + "/" + key
}

func (c *client) data(ctx context.Context, key, version string) (object, error) {
	r := request{method: http.MethodGet, path: c.pathOf("data", key)}
	if version != "" {
		r.query = url.Values{"version": {version}}
	}
	answer, err := c.call(ctx, r)
	if err != nil {
		return nil, err
	}
	var data object
	if json.Unmarshal(answer.Data, &data) != nil || data == nil {
		return nil, errMalformed
	}
	if !c.versioned() {
		return data, nil
	}
	var inner object
	if json.Unmarshal(data["data"], &inner) != nil {
		return nil, errors.New("the reply is not one of KV 2: check the store's version")
	}
	if inner == nil {
		return nil, provider.ErrNotFound
	}
	return inner, nil
}

type metadata struct {
	Custom      map[string]string `json:"custom_metadata"`
	Created     string            `json:"created_time"`
	Version     int64             `json:"current_version"`
	DeleteAfter string            `json:"delete_version_after"`
}

func (c *client) metadata(ctx context.Context, key string) (m metadata, err error) {
	if !c.versioned() {
		return m, errors.New("KV 1 has no metadata or tags")
	}
	answer, err := c.call(ctx, request{method: http.MethodGet, path: c.pathOf("metadata", key)})
	if err == nil && json.Unmarshal(answer.Data, &m) != nil {
		err = errMalformed
	}
	return m, err
}

func (c *client) Read(ctx context.Context, ref provider.Ref) (provider.Secret, error) {
	if ref.Metadata {
		m, err := c.metadata(ctx, ref.Key)
		if err != nil {
			return nil, err
		}
		fields := map[string]string{"created_time": m.Created, "current_version": strconv.FormatInt(m.Version, 10), "delete_version_after": m.DeleteAfter}
		maps.Copy(fields, m.Custom)
		return secret{encode(fields)}, nil
	}
	data, err := c.data(ctx, ref.Key, ref.Version)
	if err != nil {
		return nil, err
	}
	return secret{encode(data)}, nil
}

// encode is for values that are made of strings and parsed JSON, which cannot fail.
func encode[V json.RawMessage | string | map[string]string](members map[string]V) []byte {
	encoded, _ := json.Marshal(members)
	return encoded
}

// secret differs from plain JSON in how Map spells fractions: as External Secrets Operator does.
type secret struct{ provider.JSON }

func (s secret) Map(property string) (map[string][]byte, error) {
	values, err := s.JSON.Map(property)
	if err != nil {
		return nil, err
	}
	whole, _ := s.Value(property)
	var members object
	_ = json.Unmarshal(whole, &members) // Map has parsed it
	for name, raw := range members {
		if number, err := strconv.ParseFloat(string(raw), 64); err == nil && bytes.ContainsAny(raw, ".eE") {
			values[name] = strconv.AppendFloat(nil, number, 'f', -1, 64)
		}
	}
	return values, nil
}

// maxListed bounds the keys and folders that one find may walk.
const maxListed = 10000

func (c *client) list(ctx context.Context, folder string) (keys []string, err error) {
	for folders, seen := []string{folder}, 0; len(folders) > 0; folders = folders[1:] {
		answer, err := c.call(ctx, request{method: http.MethodGet, path: c.pathOf("metadata", folders[0]), query: url.Values{"list": {"true"}}})
		if errors.Is(err, provider.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		var listed struct{ Keys []string }
		if json.Unmarshal(answer.Data, &listed) != nil || listed.Keys == nil {
			return nil, errMalformed
		}
		if seen += len(listed.Keys); seen > maxListed {
			return nil, fmt.Errorf("there are over %d keys to search: narrow find.path", maxListed)
		}
		for _, name := range listed.Keys {
			if strings.HasSuffix(name, "/") {
				folders = append(folders, folders[0]+name)
			} else {
				keys = append(keys, folders[0]+name)
			}
		}
	}
	return keys, nil
}

func (c *client) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	folder := q.Path
	if folder != "" && !strings.HasSuffix(folder, "/") {
		folder += "/"
	}
	keys, err := c.list(ctx, folder)
	if err != nil {
		return nil, err
	}
	found := map[string][]byte{}
	for _, key := range keys {
		matches, err := c.matches(ctx, q, key)
		if matches {
			var data object
			if data, err = c.data(ctx, key, ""); err == nil {
				found[key] = encode(data)
			}
		}
		if err != nil && !errors.Is(err, provider.ErrNotFound) {
			return nil, err
		}
	}
	return found, nil
}

func (c *client) matches(ctx context.Context, q provider.Query, key string) (bool, error) {
	if q.Name != nil || len(q.Tags) == 0 {
		return q.Name == nil || q.Name.MatchString(key), nil
	}
	m, err := c.metadata(ctx, key)
	for name, want := range q.Tags {
		if have, tagged := m.Custom[name]; !tagged || have != want {
			return false, err
		}
	}
	return true, nil
}

const markField = "custom_metadata"

var mark = map[string]string{"managed-by": "external-secrets"}

// stored is a secret as a push finds it. data is nil if there is none.
type stored struct {
	data    object
	version int64
	marked  bool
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
	s.version, s.marked = m.Version, m.Custom["managed-by"] == mark["managed-by"]
	if !s.marked && (s.data != nil || s.version > 0) {
		return s, provider.ErrNotManaged
	}
	return s, nil
}

func (c *client) put(ctx context.Context, key string, before stored, data object) error {
	if before.data != nil && bytes.Equal(encode(before.data), encode(data)) {
		return nil
	}
	if !c.versioned() {
		data[markField] = encode(mark)
	} else {
		if !before.marked {
			body := encode(map[string]map[string]string{markField: mark})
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
	if err := provider.Decode(item.Options, &struct{}{}); err != nil {
		return err
	}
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

func (c *client) Remove(ctx context.Context, key, property string) error {
	before, err := c.pushed(ctx, key)
	if errors.Is(err, provider.ErrNotManaged) {
		return nil
	} else if err != nil || !before.marked {
		return err
	}
	rest := maps.Clone(before.data)
	if delete(rest, property); property != "" && len(rest) > 0 {
		return c.put(ctx, key, before, rest)
	}
	_, err = c.call(ctx, request{method: http.MethodDelete, path: c.pathOf("metadata", key)})
	return err
}
