package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/generate"
	"github.com/pintle-dev/pintle/modules/secrets/internal/keys"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
	"github.com/pintle-dev/pintle/modules/secrets/internal/stores"
	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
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
	asked    bool // the providers have answered, or failed to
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
	s.versions, s.lanes = append(s.versions, session.Version), append(s.lanes, copyOf(string(store.UID)))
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
	if s.sessions[ref] = s.open(ctx, store); s.pool.Foreign(store) {
		return
	}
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
		spec, _ := s.pool.Dynamic(o)
		return session.Issue(ctx, spec)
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
	for _, source := range spec.Sources() {
		if source.Generator != nil {
			s.addGenerator(ctx, *source.Generator)
		} else {
			s.addStore(ctx, spec.StoreOf(source))
		}
	}
	s.addTemplate(ctx, spec.Target.Template)
	if _, used := s.sessions[spec.Store]; !used && s.isForeignStore(ctx, spec.Store) {
		s.foreign = true // The class of secretStoreRef counts even if no entry reads from it.
	}
}

func (s *sources) isForeignStore(ctx context.Context, ref api.StoreRef) bool {
	if ref.Name == "" {
		return false
	}
	store, err := s.pool.Find(ctx, ref, s.namespace)
	return err == nil && s.pool.Foreign(store)
}

// servedByAnother takes a spec that need not be valid, and opens no store.
func (s *sources) servedByAnother(ctx context.Context, spec *api.ExternalSpec) bool {
	return s.isForeignStore(ctx, spec.Store) || slices.ContainsFunc(spec.Sources(), func(source api.Source) bool {
		if ref := source.Generator; ref != nil {
			if ref.Kind != "VaultDynamicSecret" {
				return false
			}
			o, err := stores.Get(ctx, s.dynamics, ref.Kind, s.namespace, ref.Name)
			return err == nil && s.pool.Foreign(s.pool.Parse(o))
		}
		return s.isForeignStore(ctx, spec.StoreOf(source))
	})
}
