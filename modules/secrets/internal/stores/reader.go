package stores

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

// The kinds that a [Reader] follows.
const (
	Secret    = "Secret"
	ConfigMap = "ConfigMap"
	account   = "ServiceAccount"
)

// Reader watches only metadata, and fetches a body each time that one is needed. So no Secret's values are cached.
type Reader struct {
	Headers    map[string]*pintle.Reader[metav1.PartialObjectMetadata]
	secrets    *pintle.Reader[corev1.Secret]
	configMaps *pintle.Reader[corev1.ConfigMap]
}

func newReader(c *pintle.Capability) *Reader {
	r := &Reader{
		Headers:    map[string]*pintle.Reader[metav1.PartialObjectMetadata]{},
		secrets:    pintle.Reads[corev1.Secret](c, pintle.AllNamespaces(), pintle.Live()),
		configMaps: pintle.Reads[corev1.ConfigMap](c, pintle.AllNamespaces(), pintle.Live()),
	}
	for _, kind := range []string{Secret, ConfigMap, account} {
		r.Headers[kind] = pintle.Reads[metav1.PartialObjectMetadata](c, pintle.Resource{Version: "v1", Kind: kind}, pintle.AllNamespaces())
	}
	return r
}

// Header returns an object's metadata, and makes the calling reconcile depend on it.
func (r *Reader) Header(ctx context.Context, kind, namespace, name string) (*metav1.PartialObjectMetadata, error) {
	header, err := r.Headers[kind].Get(ctx, namespace, name)
	if err != nil {
		return nil, explain(kind, name, err)
	}
	return header, nil
}

// FetchSecret asks the API server.
func (r *Reader) FetchSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	s, err := r.secrets.Get(ctx, namespace, name)
	if err != nil {
		return nil, explain(Secret, name, err)
	}
	return s, nil
}

// FetchConfigMap asks the API server.
func (r *Reader) FetchConfigMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	c, err := r.configMaps.Get(ctx, namespace, name)
	if err != nil {
		return nil, explain(ConfigMap, name, err)
	}
	return c.Data, nil
}

// input is a version of an object that a client was made from.
type input struct{ kind, namespace, name, version string }

func (r *Reader) unchanged(ctx context.Context, inputs []input) bool {
	for _, in := range inputs {
		if header, err := r.Header(ctx, in.kind, in.namespace, in.name); err != nil || header.ResourceVersion != in.version {
			return false
		}
	}
	return true
}
