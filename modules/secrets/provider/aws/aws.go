// Package aws reads and writes AWS Secrets Manager and Parameter Store.
package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	ststypes "github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"

	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Options configures the provider. The zero value works.
type Options struct {
	// SecretsManager, SSM and STS replace AWS's own endpoints. One that is empty is taken from the
	// variable AWS_SECRETSMANAGER_ENDPOINT, AWS_SSM_ENDPOINT or AWS_STS_ENDPOINT, if that is set.
	SecretsManager, SSM, STS string
}

// New returns the provider "aws".
func New(o Options) provider.Provider { return aws{o} }

type aws struct{ endpoints Options }

type config struct {
	Service         string   `json:"service"`
	Region          string   `json:"region"`
	Role            string   `json:"role"`
	AdditionalRoles []string `json:"additionalRoles"`
	ExternalID      string   `json:"externalID"`
	Prefix          string   `json:"prefix"`
	SessionTags     []struct {
		Key   string `json:"key"`
		Value string `json:"value"`
	} `json:"sessionTags"`
	TransitiveTagKeys []string `json:"transitiveTagKeys"`
	SessionTagsPolicy string   `json:"sessionTagsPolicy"`
	SecretsManager    struct {
		Force        bool  `json:"forceDeleteWithoutRecovery"`
		RecoveryDays int64 `json:"recoveryWindowInDays"`
	} `json:"secretsManager"`
	Auth struct {
		JWT *struct {
			Account *provider.ServiceAccountRef `json:"serviceAccountRef"`
		} `json:"jwt"`
		Keys *struct {
			ID      provider.SecretRef  `json:"accessKeyIDSecretRef"`
			Secret  provider.SecretRef  `json:"secretAccessKeySecretRef"`
			Session *provider.SecretRef `json:"sessionTokenSecretRef"`
		} `json:"secretRef"`
	} `json:"auth"`
}

func (c config) account() *provider.ServiceAccountRef {
	if c.Auth.JWT == nil {
		return nil
	}
	return c.Auth.JWT.Account
}

var (
	regionName = regexp.MustCompile(`^[a-z0-9-]+$`)
	errorCode  = regexp.MustCompile(`^[A-Za-z]{1,64}$`)
)

func (aws) Name() string { return "aws" }

func (aws) Validate(raw json.RawMessage, scope provider.Scope) error {
	var c config
	if err := provider.Decode(raw, &c); err != nil {
		return err
	}
	switch days := c.SecretsManager.RecoveryDays; {
	case c.Service == "CertificateManager":
		return &provider.UnsupportedError{Field: "service CertificateManager"}
	case c.Service != "SecretsManager" && c.Service != "ParameterStore":
		return errors.New("service: must be SecretsManager or ParameterStore")
	case !regionName.MatchString(c.Region):
		return errors.New("region: must be the name of a region, such as eu-west-1")
	case days != 0 && (days < 7 || days > 30 || c.SecretsManager.Force):
		return errors.New("secretsManager.recoveryWindowInDays: must be 7 to 30, without forceDeleteWithoutRecovery")
	case c.SessionTagsPolicy != "" && c.SessionTagsPolicy != "None":
		return &provider.UnsupportedError{Field: "sessionTagsPolicy " + c.SessionTagsPolicy}
	case c.account() == nil && c.Auth.Keys == nil:
		return scope.NeedAmbient("auth")
	}
	return nil
}

func (a aws) Open(ctx context.Context, raw json.RawMessage, r provider.Resolver) (provider.Client, error) {
	var c config
	if err := provider.Decode(raw, &c); err != nil {
		return nil, err
	}
	base := sdk.Config{Region: c.Region, HTTPClient: r.HTTPClient(nil), Retryer: func() sdk.Retryer { return retry.AddWithMaxAttempts(retry.NewStandard(), 2) }}
	at := func(given, variable string) sdk.Config {
		located := base
		located.BaseEndpoint = optional(cmp.Or(given, os.Getenv(variable)))
		return located
	}
	tokens := func() *sts.Client { return sts.NewFromConfig(at(a.endpoints.STS, "AWS_STS_ENDPOINT")) }
	first, err := c.firstIdentity(ctx, r, tokens())
	if err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	}
	base.Credentials = sdk.NewCredentialsCache(first)
	for _, role := range c.AdditionalRoles {
		base.Credentials = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(tokens(), role))
	}
	if c.Role != "" {
		base.Credentials = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(tokens(), c.Role, func(o *stscreds.AssumeRoleOptions) {
			o.ExternalID, o.TransitiveTagKeys = optional(c.ExternalID), c.TransitiveTagKeys
			for _, tag := range c.SessionTags {
				o.Tags = append(o.Tags, ststypes.Tag{Key: &tag.Key, Value: &tag.Value})
			}
		}))
	}
	shared := identity{c, base.Credentials}
	if c.Service == "ParameterStore" {
		return &parameters{shared, ssm.NewFromConfig(at(a.endpoints.SSM, "AWS_SSM_ENDPOINT"))}, nil
	}
	return &manager{shared, secretsmanager.NewFromConfig(at(a.endpoints.SecretsManager, "AWS_SECRETSMANAGER_ENDPOINT"))}, nil
}

func (c config) firstIdentity(ctx context.Context, r provider.Resolver, tokens *sts.Client) (sdk.CredentialsProvider, error) {
	if ref := c.account(); ref != nil {
		account, err := r.ServiceAccount(ctx, *ref)
		if err != nil {
			return nil, err
		}
		role := account.Annotations["eks.amazonaws.com/role-arn"]
		if role == "" {
			return nil, fmt.Errorf("the ServiceAccount %s has no annotation eks.amazonaws.com/role-arn", ref.Name)
		}
		audiences := append([]string{cmp.Or(account.Annotations["eks.amazonaws.com/audience"], "sts.amazonaws.com")}, ref.Audiences...)
		return sdk.CredentialsProviderFunc(func(ctx context.Context) (sdk.Credentials, error) {
			token, err := account.Token(ctx, audiences, 10*time.Minute)
			if err != nil {
				return sdk.Credentials{}, mintError{err}
			}
			return stscreds.NewWebIdentityRoleProvider(tokens, role, webToken(token), func(o *stscreds.WebIdentityRoleOptions) {
				o.RoleSessionName = "external-secrets-provider-aws"
			}).Retrieve(ctx)
		}), nil
	}
	if keys := c.Auth.Keys; keys != nil {
		id, idErr := keys.ID.Resolve(ctx, r)
		secret, err := keys.Secret.Resolve(ctx, r)
		var session string
		if keys.Session != nil && err == nil {
			session, err = keys.Session.Resolve(ctx, r)
		}
		return credentials.NewStaticCredentialsProvider(id, secret, session), cmp.Or(idErr, err)
	}
	if err := r.Scope().NeedAmbient("auth"); err != nil {
		return nil, err
	}
	own, err := sdkconfig.LoadDefaultConfig(ctx, sdkconfig.WithRegion(c.Region))
	return own.Credentials, err
}

type mintError struct{ error }

type webToken string

func (t webToken) GetIdentityToken() ([]byte, error) { return []byte(t), nil }

type identity struct {
	config
	credentials sdk.CredentialsProvider
}

func (i identity) Check(ctx context.Context) error {
	if _, err := i.credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("getting credentials: %w", explain(err))
	}
	return nil
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func codeOf(err error) string {
	if refused, ok := errors.AsType[smithy.APIError](err); ok {
		return refused.ErrorCode()
	}
	return ""
}

// explain keeps an error's code and drops its message, which can quote a value.
func explain(err error) error {
	if mint, ok := errors.AsType[mintError](err); ok {
		return mint.error
	}
	switch code := codeOf(err); {
	case err == nil:
		return nil
	case errorCode.MatchString(code):
		return fmt.Errorf("AWS answered %s", code)
	}
	return guard.Explain(err)
}

// maxFound bounds the secrets that one find may list.
const maxFound = 10000

var errTooMany = fmt.Errorf("there are over %d secrets to search: narrow find.path", maxFound)

const markKey, markValue = "managed-by", "external-secrets"

func hasTags(have, want map[string]string) bool {
	for key, value := range want {
		if got, tagged := have[key]; !tagged || got != value {
			return false
		}
	}
	return true
}

func tagsAsSecret(tags map[string]string) provider.JSON {
	encoded, _ := json.Marshal(tags) // strings always encode
	return encoded
}
