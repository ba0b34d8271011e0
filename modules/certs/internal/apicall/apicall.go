// Package apicall makes the calls to the API server that concern no stored object. Unlike a typed client, it links no scheme of every kind.
package apicall

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Get reads a path into answer.
func Get[T any](ctx context.Context, cluster *rest.Config, path string, answer *T) error {
	client, err := clientFor(cluster)
	if err != nil {
		return err
	}
	return decode(client.Get().AbsPath(path).Do(ctx), answer)
}

// Post sends a question, such as a request for a token, and reads the answer into it.
func Post[T any](ctx context.Context, cluster *rest.Config, path string, question *T) error {
	client, err := clientFor(cluster)
	if err != nil {
		return err
	}
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	return decode(client.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx), question)
}

func clientFor(cluster *rest.Config) (*rest.RESTClient, error) {
	errors := runtime.NewScheme()
	errors.AddUnversionedTypes(schema.GroupVersion{Version: "v1"}, &metav1.Status{})
	cluster = rest.CopyConfig(cluster)
	cluster.ContentConfig = rest.ContentConfig{ContentType: runtime.ContentTypeJSON, NegotiatedSerializer: serializer.NewCodecFactory(errors).WithoutConversion()}
	return rest.UnversionedRESTClientFor(cluster)
}

func decode[T any](result rest.Result, into *T) error {
	if err := result.Error(); err != nil {
		return err
	}
	raw, _ := result.Raw() // its error is the one above
	return json.Unmarshal(raw, into)
}
