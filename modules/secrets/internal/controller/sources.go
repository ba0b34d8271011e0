package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/generate"
	"github.com/pintle-dev/pintle/modules/secrets/internal/keys"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// sources is all that one sync draws on, bound to one namespace. Gathering
// it calls no provider, and makes the run depend on each part.
type sources struct {
	*controller
	namespace  string
	sessions   map[api.StoreRef]*stores.Session
	generators map[api.GeneratorRef]generator

	versions []string
	lanes    []string
	foreign  bool  // something is another controller's
	pending  bool  // a store has not been checked yet
	broken   error // the first part that cannot be used
	notReady error

	// life is the shortest among the credentials that were issued, or 0.
	life time.Duration
}

type generator func(context.Context) (keys.Values, time.Duration, error)

func (k *controller) sourcesIn(namespace string) *sources {
	return &sources{controller: k, namespace: namespace, sessions: map[api.StoreRef]*stores.Session{}, generators: map[api.GeneratorRef]generator{}}
}

func (s *sources) fail(err error) { s.broken = cmp.Or(s.broken, err) }

func (s *sources) version() string { return api.Hash(fmt.Sprint(s.versions, s.broken != nil)) }

func (s *sources) lane() string { return strings.Join(slices.Sorted(slices.Values(s.lanes)), ",") }

func (s *sources) open(ctx context.Context, store *stores.Store) *stores.Session {
	if s.pool.Foreign(store) {
		s.foreign = true
		return nil
	}
	session, err := s.pool.Session(ctx, store, s.namespace)
	if err != nil {
		s.fail(fmt.Errorf("the %s: %w", store, err))
		return nil
	}
	s.versions, s.lanes = append(s.versions, session.Version), append(s.lanes, string(store.UID))
	return session
}

func (s *sources) addStore(ctx context.Context, ref api.StoreRef) {
	if _, added := s.sessions[ref]; added {
		return
	}
	s.sessions[ref] = nil
	store, err := s.pool.Find(ctx, ref, s.namespace)
	if err != nil {
		s.fail(err)
		return
	}
	s.sessions[ref] = s.open(ctx, store)
	if ready := store.Status.Ready(); ready.Status == "" {
		s.pending = true
	} else if ready.Status != "True" {
		s.notReady = fmt.Errorf("the %s is not ready: %s", store, ready.Message)
	}
}

func (s *sources) addGenerator(ctx context.Context, ref api.GeneratorRef) {
	var o *api.Object
	var err error
	switch ref.Kind {
	case "Password":
		o, err = stores.Get(ctx, s.passwords, ref.Kind, s.namespace, ref.Name)
	case "UUID":
		o, err = stores.Get(ctx, s.uuids, ref.Kind, s.namespace, ref.Name)
	case "SSHKey":
		o, err = stores.Get(ctx, s.sshKeys, ref.Kind, s.namespace, ref.Name)
	default:
		o, err = stores.Get(ctx, s.dynamics, ref.Kind, s.namespace, ref.Name)
	}
	if err != nil {
		s.fail(err)
		return
	}
	var session *stores.Session
	if ref.Kind == "VaultDynamicSecret" {
		session = s.open(ctx, s.pool.Parse(o))
	} else if err := s.pool.Object(o).Err(); err != nil {
		s.fail(fmt.Errorf("the %s %s: %w", ref.Kind, ref.Name, err))
	}
	s.generators[ref] = func(ctx context.Context) (keys.Values, time.Duration, error) {
		switch ref.Kind {
		case "Password":
			spec, _ := validate.Password(o.Spec)
			return generate.Password(spec), 0, nil
		case "UUID":
			return generate.UUID(), 0, nil
		case "SSHKey":
			spec, _ := validate.SSHKey(o.Spec)
			values, err := generate.SSHKey(spec)
			return values, 0, err
		}
		issuer, issues := session.Client.(provider.Issuer)
		if !issues {
			return nil, 0, &provider.UnsupportedError{Field: ref.Kind}
		}
		values, life, err := issuer.Issue(ctx, o.Spec)
		return values, life, session.Count("Issue", err)
	}
}

func (s *sources) addTemplate(ctx context.Context, t *api.Template) {
	if t == nil {
		return
	}
	for _, from := range t.From {
		if from.ConfigMap != nil {
			s.addObject(ctx, stores.ConfigMap, from.ConfigMap.Name)
		}
		if from.Secret != nil {
			s.addObject(ctx, stores.Secret, from.Secret.Name)
		}
	}
}

func (s *sources) addObject(ctx context.Context, kind, name string) {
	if header, err := s.pool.Header(ctx, kind, s.namespace, name); err != nil {
		s.fail(err)
	} else {
		s.versions = append(s.versions, header.ResourceVersion)
	}
}

func (s *sources) ConfigMap(ctx context.Context, name string) (map[string]string, error) {
	return s.pool.FetchConfigMap(ctx, s.namespace, name)
}

func (s *sources) Secret(ctx context.Context, name string) (map[string]string, error) {
	secret, err := s.pool.FetchSecret(ctx, s.namespace, name)
	if err != nil {
		return nil, err
	}
	return render.Strings(secret.Data), nil
}

func (s *sources) addExternal(ctx context.Context, spec *api.ExternalSpec) {
	for _, from := range spec.DataFrom {
		if from.Source.Generator != nil {
			s.addGenerator(ctx, *from.Source.Generator)
		} else {
			s.addStore(ctx, spec.StoreOf(from.Source))
		}
	}
	for _, d := range spec.Data {
		s.addStore(ctx, spec.StoreOf(d.Source))
	}
	s.addTemplate(ctx, spec.Target.Template)
}

// maxRetrieved bounds all that one ExternalSecret reads.
const maxRetrieved = 8 << 20

// retrieve returns every value, or an error. It shares reads that started after since,
// and tells missing of each entry that the deletion policy lets it skip.
func (s *sources) retrieve(ctx context.Context, spec *api.ExternalSpec, since time.Time, missing func(entry string)) (keys.Values, error) {
	all, size := keys.Values{}, 0
	add := func(entry string, values keys.Values, err error) error {
		if errors.Is(err, provider.ErrNotFound) && spec.Target.DeletionPolicy != api.Retain {
			missing(entry)
			return nil
		}
		for _, value := range values {
			size += len(value)
		}
		if err == nil && size > maxRetrieved {
			err = fmt.Errorf("the values are over the limit of %d MiB", maxRetrieved>>20)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", entry, err)
		}
		maps.Copy(all, values)
		return nil
	}
	for i, from := range spec.DataFrom {
		entry := fmt.Sprintf("spec.dataFrom[%d]", i)
		if from.Extract != nil {
			entry += fmt.Sprintf(" (key %q)", from.Extract.Key)
		}
		values, strategies, err := s.many(ctx, s.sessions[spec.StoreOf(from.Source)], from, since)
		if err == nil {
			values, err = keys.Prepare(ctx, values, from.Rewrite, strategies)
		}
		if err := add(entry, values, err); err != nil {
			return nil, err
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
			return nil, err
		}
	}
	return all, nil
}

func refOf(r *api.RemoteRef) provider.Ref {
	return provider.Ref{Key: r.Key, Version: r.Version, Property: r.Property, Metadata: r.MetadataPolicy == "Fetch"}
}

func (s *sources) many(ctx context.Context, session *stores.Session, from api.DataFrom, since time.Time) (keys.Values, *api.Strategies, error) {
	switch {
	case from.Extract != nil:
		secret, err := session.Read(ctx, refOf(from.Extract), since)
		if err != nil {
			return nil, nil, err
		}
		values, err := secret.Map(from.Extract.Property)
		return values, &from.Extract.Strategies, err
	case from.Find != nil:
		finder, finds := session.Client.(provider.Finder)
		if !finds {
			return nil, nil, &provider.UnsupportedError{Field: "find, with this provider,"}
		}
		query := provider.Query{Path: from.Find.Path, Tags: from.Find.Tags}
		if from.Find.Name != nil {
			query.Name = regexp.MustCompile(from.Find.Name.Regexp)
		}
		values, err := finder.Find(ctx, query)
		return values, &from.Find.Strategies, session.Count("Find", err)
	}
	values, life, err := s.generators[*from.Source.Generator](ctx)
	if life > 0 && (s.life == 0 || life < s.life) {
		s.life = life
	}
	return values, nil, err
}
