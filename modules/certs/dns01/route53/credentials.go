package route53

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/internal/apicall"
)

// session is the name that existing trust policies may test for.
const session = "cert-manager"

// config reads the process's environment only for an issuer that may use it, and has nothing else.
func (s *solver) config(ctx context.Context, env dns01.Env) (aws.Config, error) {
	config := aws.Config{Region: cmp.Or(s.Region, "us-east-1"), HTTPClient: env.HTTP, Retryer: func() aws.Retryer { return aws.NopRetryer{} }}
	if s.endpoint != "" {
		config.BaseEndpoint = &s.endpoint
	}
	switch {
	case s.Auth != nil:
		token, err := s.token(ctx, env)
		if err != nil {
			return config, err
		}
		config.Credentials = aws.NewCredentialsCache(stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(config), s.Role, token,
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = session }))
		return config, nil
	case s.SecretKeyRef.Name != "":
		id := []byte(s.AccessKeyID)
		secret, err := env.Secret(ctx, s.SecretKeyRef)
		if err == nil && len(id) == 0 {
			id, err = env.Secret(ctx, s.AccessKeyIDRef)
		}
		if err != nil {
			return config, err
		}
		config.Credentials = credentials.NewStaticCredentialsProvider(strings.TrimSpace(string(id)), strings.TrimSpace(string(secret)), "")
	case env.Ambient:
		ambient, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithDefaultRegion(config.Region))
		if err != nil {
			return config, err
		}
		config.Credentials, config.Region = ambient.Credentials, ambient.Region
	default:
		return config, errors.New("this issuer may not use the controller's own AWS identity: set secretAccessKeySecretRef or auth")
	}
	if s.Role != "" {
		config.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), s.Role,
			func(o *stscreds.AssumeRoleOptions) { o.RoleSessionName = session }))
	}
	return config, nil
}

type identityToken []byte

func (t identityToken) GetIdentityToken() ([]byte, error) { return t, nil }

func (s *solver) token(ctx context.Context, env dns01.Env) (identityToken, error) {
	account := s.Auth.Kubernetes.ServiceAccount
	spec := authenticationv1.TokenRequestSpec{Audiences: account.Audiences, ExpirationSeconds: aws.Int64(600)}
	if len(spec.Audiences) == 0 {
		spec.Audiences = []string{"sts.amazonaws.com"}
	}
	token := &authenticationv1.TokenRequest{Spec: spec}
	if err := apicall.Post(ctx, env.Cluster, "/api/v1/namespaces/"+env.Namespace+"/serviceaccounts/"+account.Name+"/token", token); err != nil {
		return nil, fmt.Errorf("getting a token of ServiceAccount %s/%s: %w", env.Namespace, account.Name, err)
	}
	return identityToken(token.Status.Token), nil
}
