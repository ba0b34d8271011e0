package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

type pushOptions struct {
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
	SourcePolicy string            `json:"sourceMergePolicy"`
	TargetPolicy string            `json:"targetMergePolicy"`
}

func parseOptions(raw json.RawMessage) (o pushOptions, err error) {
	switch err = provider.Decode(raw, &o); {
	case err != nil:
	case !slices.Contains([]string{"", "Merge", "Replace"}, o.SourcePolicy):
		err = errors.New("sourceMergePolicy: must be Merge or Replace")
	case !slices.Contains([]string{"", "Merge", "Replace", "Ignore"}, o.TargetPolicy):
		err = errors.New("targetMergePolicy: must be Merge, Replace or Ignore")
	}
	return o, err
}

func (kubernetes) ValidateOptions(raw json.RawMessage) error {
	_, err := parseOptions(raw)
	return err
}

// merge returns the labels or the annotations that the remote Secret is to have.
func (o pushOptions) merge(remote, source, given map[string]string) map[string]string {
	if o.TargetPolicy == "Ignore" {
		return remote
	}
	all := map[string]string{}
	if o.TargetPolicy != "Replace" {
		maps.Copy(all, remote)
	}
	if o.SourcePolicy != "Replace" {
		maps.Copy(all, source)
	}
	maps.Copy(all, given)
	return all
}

func (c *client) save(ctx context.Context, s *corev1.Secret) error {
	method, path := http.MethodPut, c.secrets()+"/"+s.Name
	if s.UID == "" {
		method, path = http.MethodPost, c.secrets()
	}
	body, err := json.Marshal(s)
	if err == nil {
		_, err = c.call(ctx, method, path, body)
	}
	return err
}

func (c *client) Write(ctx context.Context, item provider.Item) error {
	options, err := parseOptions(item.Options)
	if err != nil {
		return err
	}
	s, err := c.get(ctx, item.Key)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		s = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: item.Key}, Type: corev1.SecretType(item.SourceType)}
		if s.Type == corev1.SecretTypeServiceAccountToken || s.Type == corev1.SecretTypeBootstrapToken || item.Property != "" {
			s.Type = corev1.SecretTypeOpaque
		}
	case err != nil:
		return err
	}
	data := map[string][]byte{}
	maps.Copy(data, s.Data)
	switch {
	case item.Property != "" && item.Whole != nil:
		data[item.Property] = secret(item.Whole).whole()
	case item.Property != "":
		data[item.Property] = item.Value
	case item.Whole != nil:
		maps.Copy(data, item.Whole)
	default:
		return errors.New("one key can be pushed only to a property")
	}
	labels, annotations := options.merge(s.Labels, item.Labels, options.Labels), options.merge(s.Annotations, item.Annotations, options.Annotations)
	if s.UID != "" && maps.EqualFunc(data, s.Data, bytes.Equal) && maps.Equal(labels, s.Labels) && maps.Equal(annotations, s.Annotations) {
		return nil
	}
	s.Data, s.Labels, s.Annotations = data, labels, annotations
	return c.save(ctx, s)
}

func (c *client) Remove(ctx context.Context, item provider.Item) error {
	s, err := c.get(ctx, item.Key)
	if errors.Is(err, provider.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if _, found := s.Data[item.Property]; item.Property != "" && !found {
		return nil
	}
	if delete(s.Data, item.Property); item.Property != "" && len(s.Data) > 0 {
		return c.save(ctx, s)
	}
	options := fmt.Appendf(nil, `{"preconditions":{"uid":%q,"resourceVersion":%q}}`, s.UID, s.ResourceVersion)
	_, err = c.call(ctx, http.MethodDelete, c.secrets()+"/"+item.Key, options)
	return err
}
