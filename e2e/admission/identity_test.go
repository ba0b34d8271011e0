package admission

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/pintle-dev/pintle"
)

type (
	backend struct {
		Weight int `json:"weight"`
	}
	listener struct {
		Name string `json:"name"`
		Host string `json:"host"`
	}
	routePort struct {
		Port int `json:"port"`
	}
	// namedBackend is a backend with the field that the error asks for.
	namedBackend struct {
		Destination struct {
			Host string `json:"host"`
		} `json:"destination"`
		Weight int `json:"weight"`
	}
)

type Route struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Backends  []backend      `json:"backends,omitempty"`
		Named     []namedBackend `json:"named,omitempty"`
		Listeners []listener     `json:"listeners,omitempty"`
		Ports     []routePort    `json:"ports,omitempty"`
	} `json:"spec"`
}

func TestAMutatorsListEditIsRightOrRefused(t *testing.T) {
	const (
		backends  = `[{"destination":{"host":"blue"},"mirror":true,"weight":100},{"destination":{"host":"green"},"weight":0}]`
		listeners = `{"listeners":[{"allow":["10.0.0.0/8"],"host":"b.example","name":"b","tls":{"mode":"STRICT"}}]}`
	)
	cases := map[string]struct {
		in              string
		edit            func(*Route)
		want, wantError string
	}{
		"cutover": {
			in: `{"backends":` + backends + `}`, edit: func(r *Route) { r.Spec.Backends[0].Weight, r.Spec.Backends[1].Weight = 0, 100 },
			wantError: `the list spec.backends became which, and they have fields that the Go type lacks: add "destination"`,
		},
		"named-cutover": {
			in: `{"named":` + backends + `}`, edit: func(r *Route) { r.Spec.Named[0].Weight, r.Spec.Named[1].Weight = 0, 100 },
			want: `{"named":[{"destination":{"host":"blue"},"mirror":true,"weight":0},{"destination":{"host":"green"},"weight":100}]}`,
		},
		"tenant": {
			in: listeners, edit: func(r *Route) { l := &r.Spec.Listeners[0]; l.Name, l.Host = "t-"+l.Name, "t-"+l.Host },
			wantError: `add "allow", "tls" to admission.listener`,
		},
		"ports": {
			in:        `{"ports":[{"port":8080,"to":"web"},{"port":8081,"to":"admin"}]}`,
			edit:      func(r *Route) { r.Spec.Ports[0].Port++; r.Spec.Ports[1].Port++ },
			wantError: `add "to" to admission.routePort`,
		},
		"sorted": {
			in: `{"listeners":[{"host":"h","id":1,"name":"z"},{"host":"h","id":2,"name":"z"},{"host":"h","id":3,"name":"a"}]}`,
			edit: func(r *Route) {
				slices.SortStableFunc(r.Spec.Listeners, func(a, b listener) int { return int(a.Name[0]) - int(b.Name[0]) })
			},
			want: `{"listeners":[{"host":"h","id":3,"name":"a"},{"host":"h","id":1,"name":"z"},{"host":"h","id":2,"name":"z"}]}`,
		},
	}
	l := newLab(t)
	resource := pintle.Resource{Group: "admission.test", Version: "v1", Kind: "Route", Plural: "routes"}
	pintle.Register[Route](l.c, resource, pintle.FallbackCRD())
	pintle.When[Route](l.c).On(pintle.Create).Mutate("edit", func(_ context.Context, r *pintle.Request[Route]) error {
		cases[r.Name].edit(r.Object)
		return nil
	})
	l.start()
	routes := dynamic.NewForConfigOrDie(l.Config).Resource(resource.GroupVersionResource()).Namespace(l.ns)
	for name, c := range cases {
		route := &unstructured.Unstructured{}
		l.must(route.UnmarshalJSON([]byte(`{"apiVersion":"admission.test/v1","kind":"Route","spec":` + c.in + `}`)))
		route.SetName(name)
		stored, err := routes.Create(t.Context(), route, metav1.CreateOptions{})
		if c.wantError != "" {
			l.denied(err, "lab/edit", c.wantError)
			continue
		}
		l.must(err)
		if got, _ := json.Marshal(stored.Object["spec"]); string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
