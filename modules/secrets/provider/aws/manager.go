package aws

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"

	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonedit"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// manager is a client of Secrets Manager.
type manager struct {
	identity
	api *secretsmanager.Client
}

func managerError(err error) error {
	switch code := codeOf(err); {
	case code == "ResourceNotFoundException", strings.HasPrefix(code, "Invalid") && strings.Contains(err.Error(), "marked") && strings.Contains(err.Error(), "delet"):
		return provider.ErrNotFound
	}
	return explain(err)
}

func tagsOf(tags []types.Tag) map[string]string {
	all := map[string]string{}
	for _, tag := range tags {
		all[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return all
}

// value also says whether the secret is stored as a string.
func (m *manager) value(ctx context.Context, name, version string) ([]byte, bool, error) {
	in := &secretsmanager.GetSecretValueInput{SecretId: &name}
	if id, byID := strings.CutPrefix(version, "uuid/"); byID {
		in.VersionId = &id
	} else {
		in.VersionStage = new(cmp.Or(version, "AWSCURRENT"))
	}
	switch out, err := m.api.GetSecretValue(ctx, in); {
	case err != nil:
		return nil, false, managerError(err)
	case out.SecretString != nil:
		return []byte(*out.SecretString), true, nil
	case out.SecretBinary != nil:
		return out.SecretBinary, false, nil
	}
	return nil, false, errors.New("the reply holds no value")
}

func (m *manager) tags(ctx context.Context, name string) (map[string]string, error) {
	out, err := m.api.DescribeSecret(ctx, &secretsmanager.DescribeSecretInput{SecretId: &name})
	if err != nil {
		return nil, managerError(err)
	}
	return tagsOf(out.Tags), nil
}

func (m *manager) Read(ctx context.Context, ref provider.Ref) (provider.Secret, error) {
	if ref.Metadata {
		tags, err := m.tags(ctx, m.Prefix+ref.Key)
		return tagsAsSecret(tags), err
	}
	value, _, err := m.value(ctx, m.Prefix+ref.Key, ref.Version)
	return provider.JSON(value), err
}

func (m *manager) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	if q.Name == nil && len(q.Tags) == 0 {
		return nil, errors.New("find needs name or tags")
	}
	in := &secretsmanager.ListSecretsInput{MaxResults: new(int32(100))}
	if q.Path != "" {
		in.Filters = append(in.Filters, types.Filter{Key: types.FilterNameStringTypeName, Values: []string{q.Path}})
	}
	for key := range q.Tags {
		in.Filters = append(in.Filters, types.Filter{Key: types.FilterNameStringTypeTagKey, Values: []string{key}})
	}
	found := map[string][]byte{}
	for seen := 0; seen <= maxFound; {
		page, err := m.api.ListSecrets(ctx, in)
		if err != nil {
			return nil, explain(err)
		}
		for _, entry := range page.SecretList {
			name := sdk.ToString(entry.Name)
			if q.Name != nil && !q.Name.MatchString(name) || !hasTags(tagsOf(entry.Tags), q.Tags) {
				continue
			}
			if value, _, err := m.value(ctx, name, ""); err == nil {
				found[name] = value
			} else if !errors.Is(err, provider.ErrNotFound) {
				return nil, err
			}
		}
		if in.NextToken = page.NextToken; in.NextToken == nil {
			return found, nil
		}
		seen += max(1, len(page.SecretList))
	}
	return nil, errTooMany
}

// pushed returns a secret that a push may change. exists is false if there is none.
func (m *manager) pushed(ctx context.Context, name string) (value []byte, text, exists bool, err error) {
	tags, err := m.tags(ctx, name)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return nil, false, false, nil
	case err != nil:
		return nil, false, false, err
	case tags[markKey] != markValue:
		return nil, false, true, provider.ErrNotManaged
	}
	if value, text, err = m.value(ctx, name, ""); errors.Is(err, provider.ErrNotFound) {
		err = nil
	}
	return value, text, true, err
}

func (m *manager) put(ctx context.Context, name string, value []byte, text bool) error {
	in := &secretsmanager.PutSecretValueInput{SecretId: &name, SecretBinary: value}
	if text {
		in.SecretString, in.SecretBinary = new(string(value)), nil
	}
	_, err := m.api.PutSecretValue(ctx, in)
	return explain(err)
}

func (m *manager) Write(ctx context.Context, item provider.Item) error {
	var options struct {
		Format      string            `json:"secretPushFormat"`
		Description string            `json:"description"`
		KMSKeyID    string            `json:"kmsKeyID"`
		Tags        map[string]string `json:"tags"`
	}
	if err := provider.Decode(item.Options, &options); err != nil {
		return err
	}
	name, text := m.Prefix+item.Key, options.Format == "string"
	current, _, exists, err := m.pushed(ctx, name)
	if err != nil {
		return err
	}
	value, err := jsonedit.Set(current, item.Property, item.Value)
	switch {
	case err != nil || exists && bytes.Equal(value, current):
		return err
	case text && !utf8.Valid(value):
		return errors.New("the value is not UTF-8 text, as secretPushFormat string needs")
	case exists:
		return m.put(ctx, name, value, text)
	}
	in := &secretsmanager.CreateSecretInput{
		Name: &name, SecretBinary: value, Description: optional(options.Description), KmsKeyId: optional(options.KMSKeyID),
		Tags: []types.Tag{{Key: new(markKey), Value: new(markValue)}},
	}
	if text {
		in.SecretString, in.SecretBinary = new(string(value)), nil
	}
	for key, value := range options.Tags {
		if key != markKey {
			in.Tags = append(in.Tags, types.Tag{Key: &key, Value: &value})
		}
	}
	_, err = m.api.CreateSecret(ctx, in)
	return explain(err)
}

func (m *manager) Remove(ctx context.Context, key, property string) error {
	name := m.Prefix + key
	current, text, exists, err := m.pushed(ctx, name)
	if errors.Is(err, provider.ErrNotManaged) {
		return nil
	} else if err != nil || !exists || current == nil {
		return err
	}
	if rest := jsonedit.Without(current, property); bytes.Equal(rest, current) {
		return nil
	} else if rest != nil {
		return m.put(ctx, name, rest, text)
	}
	in := &secretsmanager.DeleteSecretInput{SecretId: &name}
	if settings := m.SecretsManager; settings.Force {
		in.ForceDeleteWithoutRecovery = new(true)
	} else if settings.RecoveryDays > 0 {
		in.RecoveryWindowInDays = &settings.RecoveryDays
	}
	_, err = m.api.DeleteSecret(ctx, in)
	return explain(err)
}
