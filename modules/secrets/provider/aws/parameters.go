package aws

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonedit"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// parameters is a client of Parameter Store.
type parameters struct {
	identity
	api *ssm.Client
}

func parameterError(err error) error {
	if code := codeOf(err); code == "ParameterNotFound" || code == "InvalidResourceId" {
		return provider.ErrNotFound
	}
	return explain(err)
}

func (p *parameters) get(ctx context.Context, name string) (*types.Parameter, error) {
	out, err := p.api.GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: new(true)})
	if err != nil {
		return nil, parameterError(err)
	}
	if out.Parameter == nil || out.Parameter.Value == nil {
		return nil, errors.New("the reply holds no value")
	}
	return out.Parameter, nil
}

func (p *parameters) tags(ctx context.Context, name string) (map[string]string, error) {
	out, err := p.api.ListTagsForResource(ctx, &ssm.ListTagsForResourceInput{ResourceId: &name, ResourceType: types.ResourceTypeForTaggingParameter})
	if err != nil {
		return nil, parameterError(err)
	}
	tags := map[string]string{}
	for _, tag := range out.TagList {
		tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return tags, nil
}

func (p *parameters) Read(ctx context.Context, ref provider.Ref) (provider.Secret, error) {
	name := p.Prefix + ref.Key
	if ref.Metadata {
		tags, err := p.tags(ctx, name)
		return tagsAsSecret(tags), err
	}
	if ref.Version != "" {
		name += ":" + ref.Version
	}
	parameter, err := p.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return provider.JSON(*parameter.Value), nil
}

func (p *parameters) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	if q.Name == nil {
		if len(q.Tags) == 0 {
			return nil, errors.New("find needs name or tags")
		}
		return p.describe(ctx, q)
	}
	found := map[string][]byte{}
	in := &ssm.GetParametersByPathInput{Path: new(cmp.Or(q.Path, "/")), Recursive: new(true), WithDecryption: new(true)}
	for seen := 0; seen <= maxFound; {
		page, err := p.api.GetParametersByPath(ctx, in)
		if codeOf(err) == "AccessDeniedException" {
			return p.describe(ctx, provider.Query{Path: q.Path, Name: q.Name})
		} else if err != nil {
			return nil, explain(err)
		}
		for _, parameter := range page.Parameters {
			if name := sdk.ToString(parameter.Name); q.Name.MatchString(name) {
				found[name] = []byte(sdk.ToString(parameter.Value))
			}
		}
		if in.NextToken = page.NextToken; in.NextToken == nil {
			return found, nil
		}
		seen += max(1, len(page.Parameters))
	}
	return nil, errTooMany
}

// describe finds parameters by listing their names and reading each.
func (p *parameters) describe(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	in := &ssm.DescribeParametersInput{}
	if q.Path != "" {
		in.ParameterFilters = append(in.ParameterFilters, types.ParameterStringFilter{Key: new("Path"), Option: new("Recursive"), Values: []string{q.Path}})
	}
	for key, value := range q.Tags {
		in.ParameterFilters = append(in.ParameterFilters, types.ParameterStringFilter{Key: new("tag:" + key), Option: new("Equals"), Values: []string{value}})
	}
	found := map[string][]byte{}
	for seen := 0; seen <= maxFound; {
		page, err := p.api.DescribeParameters(ctx, in)
		if err != nil {
			return nil, explain(err)
		}
		for _, entry := range page.Parameters {
			name := sdk.ToString(entry.Name)
			if q.Name != nil && !q.Name.MatchString(name) {
				continue
			}
			if parameter, err := p.get(ctx, name); err == nil {
				found[name] = []byte(*parameter.Value)
			} else if !errors.Is(err, provider.ErrNotFound) {
				return nil, err
			}
		}
		if in.NextToken = page.NextToken; in.NextToken == nil {
			return found, nil
		}
		seen += max(1, len(page.Parameters))
	}
	return nil, errTooMany
}

// pushed returns a parameter that a push may change, or nil if there is none.
func (p *parameters) pushed(ctx context.Context, name string) (*types.Parameter, error) {
	parameter, err := p.get(ctx, name)
	if errors.Is(err, provider.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	tags, err := p.tags(ctx, name)
	if err == nil && tags[markKey] != markValue {
		err = provider.ErrNotManaged
	}
	return parameter, err
}

func (p *parameters) Write(ctx context.Context, item provider.Item) error {
	var options struct {
		Type        types.ParameterType `json:"secretType"`
		Description string              `json:"description"`
		KMSKeyID    string              `json:"kmsKeyID"`
		Tags        map[string]string   `json:"tags"`
	}
	if err := provider.Decode(item.Options, &options); err != nil {
		return err
	}
	in := &ssm.PutParameterInput{Name: new(p.Prefix + item.Key), Description: optional(options.Description)}
	existing, err := p.pushed(ctx, *in.Name)
	if err != nil {
		return err
	}
	var current []byte
	if existing != nil {
		current, in.Type, in.Overwrite = []byte(*existing.Value), cmp.Or(options.Type, existing.Type), new(true)
	} else {
		in.Type, in.Tags = cmp.Or(options.Type, types.ParameterTypeString), []types.Tag{{Key: new(markKey), Value: new(markValue)}}
		for key, value := range options.Tags {
			if key != markKey {
				in.Tags = append(in.Tags, types.Tag{Key: &key, Value: &value})
			}
		}
	}
	if in.Type == types.ParameterTypeSecureString {
		in.KeyId = optional(options.KMSKeyID)
	}
	value, err := jsonedit.Set(current, item.Property, item.Value)
	if err != nil || existing != nil && bytes.Equal(value, current) && in.Type == existing.Type {
		return err
	}
	if !utf8.Valid(value) {
		return errors.New("the value is not UTF-8 text, as Parameter Store needs")
	}
	in.Value = new(string(value))
	_, err = p.api.PutParameter(ctx, in)
	return explain(err)
}

func (p *parameters) Remove(ctx context.Context, key, property string) error {
	name := p.Prefix + key
	existing, err := p.pushed(ctx, name)
	if errors.Is(err, provider.ErrNotManaged) {
		return nil
	} else if err != nil || existing == nil {
		return err
	}
	if rest := jsonedit.Without([]byte(*existing.Value), property); rest == nil {
		_, err = p.api.DeleteParameter(ctx, &ssm.DeleteParameterInput{Name: &name})
	} else if string(rest) != *existing.Value {
		_, err = p.api.PutParameter(ctx, &ssm.PutParameterInput{Name: &name, Value: new(string(rest)), Type: existing.Type, Overwrite: new(true)})
	}
	return explain(err)
}
