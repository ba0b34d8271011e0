package kubernetes

import (
	"fmt"
	"testing"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

func TestValuesAreEncodedAsInESO(t *testing.T) {
	data := secret{"bin": {0xff}, "a": []byte(`{"b":{"c":"first"},"n":1.50,"s":"<\u0026>"}`), "a.b": []byte(`{"c":"second","d":"only"}`)}
	marks := metadata{"labels": {"team": "a&b", "app.kubernetes.io/name": "shop"}, "annotations": nil}
	for _, c := range []struct {
		of             provider.Secret
		property, want string
	}{
		{secret{"bin": {0xff}, "s": []byte("a&b")}, "", `{"bin":"\ufffd","s":"a&b"}`},
		{data, "a.b.c", "first"},
		{data, "a.b.d", "only"},
		{marks, "", `{"annotations":null,"labels":{"app.kubernetes.io/name":"shop","team":"a&b"}}`},
		{marks, "labels", `{"app.kubernetes.io/name":"shop","team":"a&b"}`},
		{marks, "labels.team", "a&b"},
		{marks, "labels.app.kubernetes.io/name", "shop"},
		{marks, `labels.app\.kubernetes\.io/name`, "shop"},
		{metadata{"annotations": {"config": `{"k":"v"}`}}, "annotations.config.k", "v"},
	} {
		if got, err := c.of.Value(c.property); string(got) != c.want {
			t.Errorf("%q: got %s, %v; want %s", c.property, got, err, c.want)
		}
	}
	for _, c := range []struct {
		of             provider.Secret
		property, want string
	}{
		{data, "a", `map[b:{"c":"first"} n:1.5 s:"<&>"]`},
		{marks, "", `map[annotations:null labels:{"app.kubernetes.io/name":"shop","team":"a&b"}]`},
		{marks, "labels", `map[app.kubernetes.io/name:"shop" team:"a&b"]`},
		{marks, "annotations", "map[]"},
	} {
		if got, err := c.of.Map(c.property); fmt.Sprintf("%s", got) != c.want || err != nil {
			t.Errorf("the members of %q: got %s, %v; want %s", c.property, got, err, c.want)
		}
	}
}
