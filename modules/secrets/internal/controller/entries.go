package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/keys"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// entry is one write of a PushSecret, and its line in the ledger.
type entry struct {
	api.PushData
	item provider.Item
}

func (e entry) id() string {
	if e.item.Property == "" {
		return e.item.Key
	}
	return e.item.Key + "/" + e.item.Property
}

func newEntry(d api.PushData, data keys.Values, kind corev1.SecretType) (entry, error) {
	var metadata api.PushMetadata
	err := provider.Decode(d.Metadata, &metadata)
	item := provider.Item{Key: d.Match.Remote.Key, Property: d.Match.Remote.Property, Options: metadata.Spec, SourceType: string(kind)}
	if key := d.Match.SecretKey; key != "" {
		value, found := data[key]
		if item.Value = append([]byte{}, value...); !found {
			err = fmt.Errorf("the source has no key %q", key)
		}
		return entry{d, item}, err
	}
	item.Whole = keys.Values{}
	maps.Copy(item.Whole, data)
	if !slices.ContainsFunc(slices.Collect(maps.Values(data)), func(value []byte) bool { return !utf8.Valid(value) }) {
		item.Value, _ = json.Marshal(render.Strings(data)) // strings always encode
	}
	return entry{d, item}, err
}

func converted(data keys.Values, strategy string) (keys.Values, error) {
	if strategy == "ReverseUnicode" {
		return keys.Unconvert(data)
	}
	return data, nil
}

// entriesOf returns what one Secret sends to one store. A key that data names is left out of dataTo.
func entriesOf(ctx context.Context, spec *api.PushSpec, secret *corev1.Secret, store api.StoreRef, storeLabels map[string]string) (all []entry, err error) {
	for i, d := range spec.Data {
		var e entry
		data, err := converted(secret.Data, d.Conversion)
		if err == nil {
			e, err = newEntry(d, data, secret.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.data[%d]: %w", i, err)
		}
		all = append(all, e)
	}
	for i, to := range spec.DataTo {
		if s := to.Store; s != nil && (s.Kind != store.Kind || s.Name != store.Name && !stores.Selects(s.Selector, storeLabels)) {
			continue
		}
		entries, err := expand(ctx, to, spec.Data, secret)
		for _, e := range entries {
			if slices.ContainsFunc(all, func(other entry) bool { return other.id() == e.id() }) {
				err = fmt.Errorf("%q would be pushed twice", e.id())
			}
			all = append(all, e)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.dataTo[%d]: %w", i, err)
		}
	}
	return all, nil
}

func expand(ctx context.Context, to api.PushTo, explicit []api.PushData, secret *corev1.Secret) (all []entry, err error) {
	data, err := converted(secret.Data, to.Conversion)
	if err != nil {
		return nil, err
	}
	data = maps.Clone(data)
	if to.Match != nil {
		pattern := regexp.MustCompile(to.Match.Regexp)
		maps.DeleteFunc(data, func(key string, _ []byte) bool { return !pattern.MatchString(key) })
	}
	d := api.PushData{Metadata: to.Metadata, Conversion: to.Conversion}
	if d.Match.Remote.Key = to.RemoteKey; to.RemoteKey != "" && len(data) > 0 {
		e, err := newEntry(d, data, secret.Type)
		return []entry{e}, err
	}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if slices.ContainsFunc(explicit, func(d api.PushData) bool { return d.Match.SecretKey == key }) {
			continue
		}
		renamed, err := keys.Rewrite(ctx, keys.Values{key: nil}, to.Rewrite)
		if err != nil {
			return nil, err
		}
		d.Match.SecretKey, d.Match.Remote.Key = key, slices.Collect(maps.Keys(renamed))[0]
		if d.Match.Remote.Key == "" {
			return nil, fmt.Errorf("the key %q is rewritten to nothing", key)
		}
		e, err := newEntry(d, data, secret.Type)
		if err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	return all, nil
}
