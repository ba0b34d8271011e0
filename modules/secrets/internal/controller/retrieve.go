package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/internal/keys"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// retrieved is all that an ExternalSecret read.
type retrieved struct {
	began  time.Time
	values keys.Values
	// missing names the entries that the deletion policy let it skip.
	missing []string
	// kept has a notice for each remote value that a PushSecret gave up and did not remove.
	kept []string
	// refreshBy is when credentials that were issued must be replaced, or zero.
	refreshBy time.Time
}

// lease notes credentials that were issued at a time. A life of 0 is for ever.
func (r *retrieved) lease(issued time.Time, life time.Duration) {
	if due := issued.Add(life * 2 / 3); life > 0 && (r.refreshBy.IsZero() || due.Before(r.refreshBy)) {
		r.refreshBy = due
	}
}

// retrieve returns every value, or an error. It shares reads that started after since, and reads nothing of the cluster.
func (s *sources) retrieve(ctx context.Context, spec *api.ExternalSpec, since time.Time) (retrieved, error) {
	all, size := retrieved{values: keys.Values{}}, 0
	add := func(entry string, values keys.Values, err error) error {
		if errors.Is(err, provider.ErrNotFound) && spec.Target.DeletionPolicy != api.Retain {
			all.missing = append(all.missing, entry)
			return nil
		}
		for _, value := range values {
			size += len(value)
		}
		if err == nil && size > guard.MaxRetrieved {
			err = guard.ErrTooMuch
		}
		if err != nil {
			return fmt.Errorf("%s: %w", entry, err)
		}
		maps.Copy(all.values, values)
		return nil
	}
	for i, from := range spec.DataFrom {
		entry := fmt.Sprintf("spec.dataFrom[%d]", i)
		if from.Extract != nil {
			entry += fmt.Sprintf(" (key %q)", from.Extract.Key)
		}
		values, strategies, err := s.many(ctx, spec, from, since, &all)
		if err == nil {
			values, err = keys.Prepare(ctx, values, from.Rewrite, strategies)
		}
		if err := add(entry, values, err); err != nil {
			return retrieved{}, err
		}
	}
	for i, d := range spec.Data {
		var value []byte
		secret, err := s.sessions[spec.StoreOf(d.Source)].Read(ctx, refOf(&d.Remote), since)
		if err == nil {
			value, err = secret.Value(d.Remote.Property)
		}
		if err == nil {
			value, err = keys.Decode(value, &d.Remote.Strategies)
		}
		if err := add(fmt.Sprintf("spec.data[%d] (key %q)", i, d.Remote.Key), keys.Values{d.SecretKey: value}, err); err != nil {
			return retrieved{}, err
		}
	}
	return all, nil
}

func refOf(r *api.RemoteRef) provider.Ref {
	return provider.Ref{Key: r.Key, Version: r.Version, Property: r.Property, Metadata: r.MetadataPolicy == "Fetch"}
}

func (s *sources) many(ctx context.Context, spec *api.ExternalSpec, from api.DataFrom, since time.Time, all *retrieved) (keys.Values, *api.Strategies, error) {
	switch session := s.sessions[spec.StoreOf(from.Source)]; {
	case from.Extract != nil:
		secret, err := session.Read(ctx, refOf(from.Extract), since)
		if err != nil {
			return nil, nil, err
		}
		values, err := secret.Map(from.Extract.Property)
		return values, &from.Extract.Strategies, err
	case from.Find != nil:
		query := provider.Query{Tags: from.Find.Tags}
		if path := from.Find.Path; path != nil {
			query.Path, query.EmptyPath = *path, *path == ""
		}
		if from.Find.Name != nil {
			query.Name = regexp.MustCompile(from.Find.Name.Regexp)
		}
		values, err := session.Find(ctx, query, since)
		return values, &from.Find.Strategies, err
	}
	issued := time.Now()
	values, life, err := s.generators[*from.Source.Generator](ctx)
	all.lease(issued, life)
	return values, nil, err
}
