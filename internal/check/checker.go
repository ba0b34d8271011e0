// Package check runs an app's rules with no cluster, in the order in which an API server would.
package check

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/internal/admission"
	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
	"github.com/pintle-dev/pintle/internal/kinds"
	"github.com/pintle-dev/pintle/internal/offline"
	"github.com/pintle-dev/pintle/internal/patch"
)

// Options set up a Checker.
type Options struct {
	AppNamespace string
	Ignored      []string
	// Objects stand in for the cluster's. They are JSON, with their namespaces filled in.
	Objects [][]byte
	Log     *slog.Logger
}

// Checker judges objects offline. It is safe for concurrent use.
type Checker struct {
	app    *decl.App
	env    *env.Env
	engine *admission.Engine

	rulesByKind map[schema.GroupKind][]*decl.Rule
}

// New reports the mistakes in an app's declarations, or returns a checker for it.
func New(app *decl.App, options Options) (*Checker, error) {
	install, err := app.Resolve(options.AppNamespace, options.Ignored)
	if err != nil {
		return nil, err
	}
	e := &env.Env{
		App: app.Name, Namespace: install.Namespace, Ignored: install.Ignored, Objects: options.Objects,
		Log: options.Log, Metrics: prometheus.NewRegistry(),
	}
	if e.Log == nil {
		e.Log = slog.New(slog.DiscardHandler)
	}
	c := &Checker{app, e, admission.New(app, e, admission.Options{Verify: true, Trace: true}), map[schema.GroupKind][]*decl.Rule{}}
	for _, r := range app.Rules {
		if kind := r.Resource.GVK().GroupKind(); r.Subresource == "" {
			c.rulesByKind[kind] = append(c.rulesByKind[kind], r)
		}
	}
	return c, nil
}

// Close releases what handlers used.
func (c *Checker) Close() { c.env.Close() }

// Admission is the whole of what a write goes through.
type Admission struct {
	*admission.Result
	// Object is what would be stored.
	Object []byte
	// Unstable lists the mutators that change their own output again.
	Unstable []string
}

// Admit runs the mutators and then the validators. The request's objects must have their defaults.
func (c *Checker) Admit(ctx context.Context, request *admission.Request) (*Admission, error) {
	first, object, err := c.mutate(ctx, request, request.Object)
	if err != nil {
		return nil, err
	}
	a := &Admission{Result: first, Object: object}
	if !a.Allowed() {
		return a, nil
	}
	if len(first.Patch) > 0 {
		if err := c.mutateAgain(ctx, request, a); err != nil {
			return nil, err
		}
	}
	validated := withObject(request, object)
	if validated.Name == "" && validated.Operation == decl.Create {
		if validated.Name, validated.Object, err = generateName(object); err != nil {
			return nil, err
		}
	}
	for _, lane := range decl.Lanes {
		if lane.Phase == decl.Validate && c.engine.Binds(lane, summaryOf(request)) {
			a.Add(c.engine.Review(ctx, lane, validated))
		}
	}
	return a, nil
}

func (c *Checker) mutate(ctx context.Context, request *admission.Request, object []byte) (*admission.Result, []byte, error) {
	all := &admission.Result{Summary: summaryOf(request)}
	for _, lane := range decl.Lanes {
		if lane.Phase != decl.Mutate || !all.Allowed() || !c.engine.Binds(lane, all.Summary) {
			continue
		}
		result := c.engine.Review(ctx, lane, withObject(request, object))
		all.Add(result)
		if len(result.Patch) == 0 {
			continue
		}
		var err error
		if object, err = patch.Apply(object, result.Patch); err == nil && request.Subresource == "" {
			object, err = offline.Default(object, objectNamespace(request))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("applying the mutators' patch: %w", err)
		}
	}
	return all, object, nil
}

// mutateAgain does what the API server does when a later webhook changes the object.
func (c *Checker) mutateAgain(ctx context.Context, request *admission.Request, a *Admission) error {
	second, again, err := c.mutate(ctx, request, a.Object)
	if err != nil || bytes.Equal(again, a.Object) {
		return err
	}
	if difference, err := patch.DiffJSON(a.Object, again); err != nil || len(difference) == 0 {
		return err
	}
	for _, d := range second.Decisions {
		if d.Outcome == admission.Changed && !slices.Contains(a.Unstable, d.Rule.ID) {
			a.Unstable = append(a.Unstable, d.Rule.ID)
			a.Warnings = append(a.Warnings, fmt.Sprintf("%s is not idempotent: a second pass would %s", d.Rule.ID, admission.DescribePatch(d.Patch)))
		}
	}
	return nil
}

func objectNamespace(r *admission.Request) string {
	if r.Resource == kinds.Namespaces.GVR() {
		return ""
	}
	return r.Namespace
}

func summaryOf(r *admission.Request) decl.Summary {
	return decl.Summary{Kind: r.Kind, Resource: r.Resource, Subresource: r.Subresource, Operation: r.Operation, Namespace: r.Namespace, Name: r.Name}
}

func withObject(r *admission.Request, object []byte) *admission.Request {
	return &admission.Request{
		UID: r.UID, Kind: r.Kind, Resource: r.Resource, Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name,
		Operation: r.Operation, User: r.User, DryRun: r.DryRun, Object: object, OldObject: r.OldObject,
	}
}

// generateName gives validators a name, as the API server does. The suffix is fixed, so that output repeats.
func generateName(object []byte) (string, []byte, error) {
	var o struct {
		Metadata struct {
			Name         string `json:"name"`
			GenerateName string `json:"generateName"`
		} `json:"metadata"`
	}
	if err := codec.Unmarshal(object, &o, codec.Options{}); err != nil || o.Metadata.Name != "" || o.Metadata.GenerateName == "" {
		return o.Metadata.Name, object, err
	}
	const longestPrefix = 58
	name := o.Metadata.GenerateName[:min(len(o.Metadata.GenerateName), longestPrefix)] + "xxxxx"
	value, err := json.Marshal(name)
	if err == nil {
		object, err = patch.Apply(object, patch.Patch{{Op: "add", Path: "/metadata/name", Value: value}})
	}
	return name, object, err
}
