package kubernetes

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

type client struct {
	http              *http.Client
	server, namespace string
	token             func(context.Context) (string, error)
}

func (c *client) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	token, err := c.token(ctx)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	reply, body, err := guard.Call(ctx, c.http, method, c.server+path, header, body)
	if err != nil || reply.StatusCode/100 == 2 {
		return body, err
	}
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Reason == metav1.StatusReasonNotFound && status.Details != nil && status.Details.Kind == "secrets" {
		return nil, provider.ErrNotFound
	}
	return nil, guard.StatusError(reply.StatusCode)
}

func (c *client) secrets() string { return "/api/v1/namespaces/" + c.namespace + "/secrets" }

var errMalformed = errors.New("the reply is not one of an API server")

func (c *client) get(ctx context.Context, name string) (*corev1.Secret, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, errors.New("the key is not the name of a Secret")
	}
	body, err := c.call(ctx, http.MethodGet, c.secrets()+"/"+name, nil)
	if err != nil {
		return nil, err
	}
	var s corev1.Secret
	if json.Unmarshal(body, &s) != nil || s.Name != name {
		return nil, errMalformed
	}
	return &s, nil
}

// Check proves the identity only, since its rights may be confined to some names.
func (c *client) Check(ctx context.Context) error {
	review := fmt.Appendf(nil, `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectRulesReview","spec":{"namespace":%q}}`, c.namespace)
	_, err := c.call(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review)
	return err
}

func (c *client) Read(ctx context.Context, ref provider.Ref) (provider.Secret, error) {
	s, err := c.get(ctx, ref.Key)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return absent{}, nil
	case err != nil:
		return nil, err
	case ref.Metadata:
		encoded, err := json.Marshal(map[string]map[string]string{"labels": s.Labels, "annotations": s.Annotations})
		return provider.JSON(encoded), err
	}
	return secret(s.Data), nil
}

// absent lets a deletionPolicy act on extract but not on data, as in External Secrets Operator.
type absent struct{}

func (absent) Value(string) ([]byte, error) {
	return nil, fmt.Errorf("%w: the Secret does not exist", provider.ErrNoProperty)
}
func (absent) Map(string) (map[string][]byte, error) { return nil, provider.ErrNotFound }

type secret map[string][]byte

// whole puts a value that is not text in base64.
func (s secret) whole() []byte {
	texts := make(map[string]string, len(s))
	for key, value := range s {
		if texts[key] = string(value); !utf8.Valid(value) {
			texts[key] = base64.StdEncoding.EncodeToString(value)
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(texts) // strings always encode
	return bytes.TrimSpace(out.Bytes())
}

func (s secret) Value(property string) ([]byte, error) {
	if property == "" {
		return s.whole(), nil
	}
	if value, found := s[property]; found {
		return value, nil
	}
	for end := strings.LastIndex(property, "."); end > 0; end = strings.LastIndex(property[:end], ".") {
		if value, found := s[property[:end]]; found {
			return provider.JSON(value).Value(property[end+1:])
		}
	}
	return nil, fmt.Errorf("%w: %q", provider.ErrNoProperty, property)
}

// Map leaves the members of a property as JSON, quotes included, as External Secrets Operator does.
func (s secret) Map(property string) (map[string][]byte, error) {
	if property == "" {
		return s, nil
	}
	value, err := s.Value(property)
	if err != nil {
		return nil, err
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) != nil {
		return nil, errors.New("the value is not a JSON object")
	}
	values := map[string][]byte{}
	for name, raw := range members {
		var compact bytes.Buffer
		_ = json.Compact(&compact, raw) // it was just parsed
		values[name] = compact.Bytes()
	}
	return values, nil
}

func (c *client) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	selector, err := labels.ValidatedSelectorFromSet(q.Tags)
	if err != nil || q.Name == nil && len(q.Tags) == 0 {
		return nil, errors.New("find needs a name, or tags that are valid labels")
	}
	found := map[string][]byte{}
	query := url.Values{"limit": {"20"}, "labelSelector": {selector.String()}}
	const maxPages = 500
	for range maxPages {
		body, err := c.call(ctx, http.MethodGet, c.secrets()+"?"+query.Encode(), nil)
		if err != nil {
			return nil, err
		}
		var page corev1.SecretList
		if json.Unmarshal(body, &page) != nil || page.Kind != "SecretList" {
			return nil, errMalformed
		}
		for _, s := range page.Items {
			if len(q.Tags) > 0 || q.Name.MatchString(s.Name) {
				found[s.Name] = secret(s.Data).whole()
			}
		}
		if query.Set("continue", page.Continue); page.Continue == "" {
			return found, nil
		}
	}
	return nil, errors.New("there are over 10000 Secrets to search: use find.tags")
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
	if err := provider.Decode(item.Options, &struct{}{}); err != nil {
		return err
	}
	s, err := c.get(ctx, item.Key)
	if errors.Is(err, provider.ErrNotFound) {
		s = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: item.Key}, Type: corev1.SecretType(item.SourceType)}
		if s.Type == corev1.SecretTypeServiceAccountToken || s.Type == corev1.SecretTypeBootstrapToken || item.Property != "" {
			s.Type = corev1.SecretTypeOpaque
		}
	} else if err != nil {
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
	if s.UID != "" && maps.EqualFunc(data, s.Data, bytes.Equal) {
		return nil
	}
	s.Data = data
	return c.save(ctx, s)
}

func (c *client) Remove(ctx context.Context, key, property string) error {
	s, err := c.get(ctx, key)
	if errors.Is(err, provider.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if _, found := s.Data[property]; property != "" && !found {
		return nil
	}
	if delete(s.Data, property); property != "" && len(s.Data) > 0 {
		return c.save(ctx, s)
	}
	options := fmt.Appendf(nil, `{"preconditions":{"uid":%q,"resourceVersion":%q}}`, s.UID, s.ResourceVersion)
	_, err = c.call(ctx, http.MethodDelete, c.secrets()+"/"+key, options)
	return err
}
