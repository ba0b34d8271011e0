package stores

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// ErrReferent says that a ClusterSecretStore's identity depends on who uses it.
var ErrReferent = errors.New("a reference has no namespace, so it is resolved in that of each user")

// resolver is the one place where a store's references are checked.
type resolver struct {
	pool      *Pool
	scope     provider.Scope
	namespace string

	inputs   []input
	referent bool
	closed   bool
}

func (r *resolver) Scope() provider.Scope { return r.scope }

func (r *resolver) HTTPClient(config *tls.Config) *http.Client { return r.pool.Network.Client(config) }

func (r *resolver) Namespace() (string, error) {
	if r.closed {
		return "", errClosed
	}
	if r.referent = r.scope.Cluster; r.namespace == "" {
		return "", ErrReferent
	}
	return r.namespace, nil
}

var errClosed = errors.New("the provider used its resolver after Open returned")

func (r *resolver) locate(ctx context.Context, kind, namespace, name string) (header *metav1.PartialObjectMetadata, err error) {
	switch {
	case r.closed:
		err = errClosed
	case name == "":
		err = fmt.Errorf("a reference to a %s has no name", kind)
	case namespace == "":
		namespace, err = r.Namespace()
	case !r.scope.Cluster && namespace != r.namespace:
		err = fmt.Errorf("the %s %s is in another namespace, which only a ClusterSecretStore may refer to", kind, name)
	}
	if err != nil {
		return nil, err
	}
	if header, err = r.pool.Header(ctx, kind, namespace, name); err == nil {
		r.inputs = append(r.inputs, input{kind, namespace, name, header.ResourceVersion})
	}
	return header, err
}

func (r *resolver) Secret(ctx context.Context, namespace, name string) (map[string][]byte, map[string]string, error) {
	header, err := r.locate(ctx, Secret, namespace, name)
	if err != nil {
		return nil, nil, err
	}
	s, err := r.pool.FetchSecret(ctx, header.Namespace, name)
	if err != nil {
		return nil, nil, err
	}
	return s.Data, s.Labels, nil
}

func (r *resolver) ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	header, err := r.locate(ctx, ConfigMap, namespace, name)
	if err != nil {
		return nil, err
	}
	return r.pool.FetchConfigMap(ctx, header.Namespace, name)
}

func (r *resolver) ServiceAccount(ctx context.Context, ref provider.ServiceAccountRef) (provider.Account, error) {
	header, err := r.locate(ctx, account, ref.Namespace, ref.Name)
	if err != nil {
		return provider.Account{}, err
	}
	if !r.scope.Cluster {
		if header.Namespace == pintle.AppNamespace(ctx) && !r.scope.Ambient {
			return provider.Account{}, errors.New("only a ClusterSecretStore may act as a ServiceAccount of the controller's own namespace")
		}
		if !r.pool.Accounts.Matches(labels.Set(header.Labels)) {
			return provider.Account{}, fmt.Errorf("the ServiceAccount %s does not match %q, as the operator requires", ref.Name, r.pool.Accounts)
		}
	}
	mint, err := minter(ctx, header.Namespace, ref.Name)
	return provider.Account{Annotations: header.Annotations, Token: mint}, err
}
