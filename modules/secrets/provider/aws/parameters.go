package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonedit"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// parameters is a client of Parameter Store.
type parameters struct {
	*service
	config
}

// parameterRequest has the fields of every operation on one parameter.
type parameterRequest struct {
	Name           string `json:",omitempty"`
	WithDecryption bool   `json:",omitempty"`
	Value          string `json:",omitempty"`
	Type           string `json:",omitempty"`
	Description    string `json:",omitempty"`
	KeyID          string `json:"KeyId,omitempty"`
	Tier           string `json:",omitempty"`
	Policies       string `json:",omitempty"`
	Overwrite      bool   `json:",omitempty"`
}

type tagRequest struct {
	ResourceType string
	ResourceID   string `json:"ResourceId"`
	Tags         tags   `json:",omitempty"`
}

// parameter is zero for one that does not exist, since no value is empty.
type parameter struct{ Value, Type string }

func parameterError(err error) error {
	if code := codeOf(err); code == "ParameterNotFound" || code == "InvalidResourceId" {
		return provider.ErrNotFound
	}
	return err
}

func (p *parameters) get(ctx context.Context, name string) (parameter, error) {
	out, err := call[struct{ Parameter parameter }](ctx, p.service, "GetParameter", parameterRequest{Name: name, WithDecryption: true})
	if err == nil && out.Parameter.Value == "" {
		err = errMalformed
	}
	return out.Parameter, parameterError(err)
}

func (p *parameters) tags(ctx context.Context, name string) (tags, error) {
	out, err := call[struct{ TagList tags }](ctx, p.service, "ListTagsForResource", tagRequest{ResourceType: "Parameter", ResourceID: name})
	return out.TagList, parameterError(err)
}

func (p *parameters) Read(ctx context.Context, ref provider.Ref) (provider.Secret, error) {
	name := p.Prefix + ref.Key
	if ref.Metadata {
		have, err := p.tags(ctx, name)
		return have.asSecret(), err
	}
	if ref.Version != "" {
		name += ":" + ref.Version
	}
	stored, err := p.get(ctx, name)
	return provider.JSON(stored.Value), err
}

func (p *parameters) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	if q.Name == nil {
		if len(q.Tags) == 0 {
			return nil, errors.New("find needs name or tags")
		}
		return p.describe(ctx, q)
	}
	in := listRequest{Path: cmp.Or(q.Path, "/"), Recursive: true, WithDecryption: true, MaxResults: 10}
	found, err := search(ctx, p.service, "GetParametersByPath", in, func(e listed) ([]byte, error) {
		if !q.Name.MatchString(e.Name) {
			return nil, provider.ErrNotFound
		}
		return []byte(e.Value), nil
	})
	if codeOf(err) == "AccessDeniedException" {
		return p.describe(ctx, provider.Query{Path: q.Path, Name: q.Name})
	}
	return found, err
}

// describe finds parameters by listing their names and reading each.
func (p *parameters) describe(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	in := listRequest{MaxResults: 50}
	if q.Path != "" {
		in.ParameterFilters = append(in.ParameterFilters, filter{"Path", "Recursive", []string{q.Path}})
	}
	for key, value := range q.Tags {
		in.ParameterFilters = append(in.ParameterFilters, filter{"tag:" + key, "Equals", []string{value}})
	}
	return search(ctx, p.service, "DescribeParameters", in, func(e listed) ([]byte, error) {
		if q.Name != nil && !q.Name.MatchString(e.Name) {
			return nil, provider.ErrNotFound
		}
		stored, err := p.get(ctx, e.Name)
		return []byte(stored.Value), err
	})
}

type parameterOptions struct {
	Type        string            `json:"secretType"`
	Description string            `json:"description"`
	KMSKeyID    string            `json:"kmsKeyID"`
	Tags        map[string]string `json:"tags"`
	Tier        struct {
		Type     string          `json:"type"`
		Policies json.RawMessage `json:"policies"`
	} `json:"tier"`
}

func parseParameterOptions(raw json.RawMessage) (o parameterOptions, err error) {
	if err = provider.Decode(raw, &o); err == nil && !slices.Contains([]string{"", "String", "StringList", "SecureString"}, o.Type) {
		err = errors.New("secretType: must be String, StringList or SecureString")
	}
	return o, err
}

// request names the key at each write, since AWS would otherwise fall back to its own.
func (o parameterOptions) request(name string, value []byte, before parameter) parameterRequest {
	in := parameterRequest{
		Name: name, Value: string(value), Type: cmp.Or(o.Type, before.Type, "String"), Overwrite: before != parameter{},
		Description: o.Description, Tier: o.Tier.Type, Policies: string(o.Tier.Policies),
	}
	if in.Type == "SecureString" {
		in.KeyID = o.KMSKeyID
	}
	return in
}

// pushed returns a parameter that a push may change, and its tags.
func (p *parameters) pushed(ctx context.Context, name string) (parameter, tags, error) {
	stored, err := p.get(ctx, name)
	if errors.Is(err, provider.ErrNotFound) {
		return parameter{}, nil, nil
	} else if err != nil {
		return stored, nil, err
	}
	have, err := p.tags(ctx, name)
	if err == nil && !have.marked() {
		err = provider.ErrNotManaged
	}
	return stored, have, err
}

// explainSize stands in for AWS's hidden message. The size is not checked beforehand, since an account sets its own default tier.
func explainSize(value []byte, err error) error {
	if codeOf(err) == "ValidationException" && len(value) > 4<<10 {
		return fmt.Errorf("%w: a parameter holds 4 KiB, or 8 KiB in the tier Advanced", err)
	}
	return err
}

func (p *parameters) Write(ctx context.Context, item provider.Item) error {
	options, err := parseParameterOptions(item.Options)
	if err != nil {
		return err
	}
	name := p.Prefix + item.Key
	before, have, err := p.pushed(ctx, name)
	if err != nil {
		return err
	}
	value, err := jsonedit.Set([]byte(before.Value), item.Property, item.Value)
	in, missing := options.request(name, value, before), have.toPush(options.Tags)
	switch {
	case err != nil:
		return err
	case len(value) == 0 || !utf8.Valid(value):
		return errors.New("the value is empty, or not UTF-8 text as Parameter Store needs")
	case !in.Overwrite: // only a creation may carry tags
		return explainSize(value, do(ctx, p.service, "PutParameter", struct {
			parameterRequest
			Tags tags
		}{in, missing}))
	case before != parameter{in.Value, in.Type}:
		err = explainSize(value, do(ctx, p.service, "PutParameter", in))
	}
	if err != nil || len(missing) == 0 {
		return err
	}
	return do(ctx, p.service, "AddTagsToResource", tagRequest{"Parameter", name, missing})
}

func (p *parameters) Remove(ctx context.Context, item provider.Item) error {
	name := p.Prefix + item.Key
	before, _, err := p.pushed(ctx, name)
	if errors.Is(err, provider.ErrNotManaged) {
		return nil
	} else if err != nil || before == (parameter{}) {
		return err
	}
	options, _ := parseParameterOptions(item.Options) // an option that is not supported must not keep a value from going
	if rest := jsonedit.Without([]byte(before.Value), item.Property); rest == nil {
		return do(ctx, p.service, "DeleteParameter", parameterRequest{Name: name})
	} else if string(rest) != before.Value {
		return do(ctx, p.service, "PutParameter", options.request(name, rest, before))
	}
	return nil
}
