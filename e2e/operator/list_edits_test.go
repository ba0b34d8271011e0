package operator

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
)

type splitLists struct {
	Weights []struct {
		Weight int `json:"weight"`
	} `json:"weights,omitempty"`
	Peers []struct {
		Host string `json:"host"`
		Zone string `json:"zone"`
	} `json:"peers,omitempty"`
}

// Split lacks the member "id" of all its list elements.
type Split struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              splitLists `json:"spec"`
	Status            splitLists `json:"status,omitzero"`
}

func TestListEditsOfAnEditorAndOfAStatusAreRightOrRefused(t *testing.T) {
	const (
		weights = `"weights":[{"id":1,"weight":100},{"id":2,"weight":0}]`
		lists   = `{"peers":[{"host":"h","id":1,"zone":"z"},{"host":"h","id":2,"zone":"z"},{"host":"h","id":3,"zone":"y"}],` + weights + `}`
		want    = `{"peers":[{"host":"new","id":2,"zone":"z"},{"host":"h","id":3,"zone":"y"}],` + weights + `}`
	)
	dropFirst := func(l *splitLists) { l.Peers = slices.Delete(l.Peers, 0, 1) }
	rename := func(l *splitLists) { l.Peers[0].Host = "new" }
	cutOver := func(l *splitLists) { l.Weights[0].Weight, l.Weights[1].Weight = 0, 100 }

	l := newLab(t)
	resource := pintle.Resource{Group: "operator.test", Version: "v1", Kind: "Split", Plural: "splits"}
	pintle.Register[Split](l.c, resource, pintle.FallbackCRD())
	splits, ctxOf, saves := pintle.Edits[Split](l.c), l.handlerContext(), make(chan error, 3)
	pintle.When[Split](l.c).WithLabel("go").Reconcile("status", func(ctx context.Context, r *pintle.Run[Split]) error {
		if len(r.Object.Status.Peers) < 3 {
			return nil
		}
		for _, edit := range []func(*splitLists){dropFirst, rename, cutOver} {
			edit(&r.Object.Status)
			saves <- r.SaveStatus(ctx)
		}
		return nil
	}, pintle.OwnStatus())
	l.start()

	split, client := &unstructured.Unstructured{}, l.resource(resource)
	l.must(split.UnmarshalJSON([]byte(`{"apiVersion":"operator.test/v1","kind":"Split","metadata":{"name":"s"},"spec":` + lists + `}`)))
	_, err := client.Create(t.Context(), split, metav1.CreateOptions{})
	l.must(err)
	_, err = client.Patch(t.Context(), "s", types.MergePatchType, []byte(`{"status":`+lists+`}`), metav1.PatchOptions{}, "status")
	l.must(err)

	l.must(splits.Edit(ctxOf(), l.ns, "s", func(s *Split) error {
		dropFirst(&s.Spec)
		rename(&s.Spec)
		s.Labels = map[string]string{"go": "yes"}
		return nil
	}))
	l.must(receive(t, saves))
	l.must(receive(t, saves))
	refusals := map[string]error{
		"status": receive(t, saves),
		"spec":   splits.Edit(ctxOf(), l.ns, "s", func(s *Split) error { cutOver(&s.Spec); return nil }),
	}
	stored, err := client.Get(t.Context(), "s", metav1.GetOptions{})
	l.must(err)
	for part, err := range refusals {
		if err == nil || !strings.Contains(err.Error(), "the list "+part+".weights") || !strings.Contains(err.Error(), `add "id"`) {
			t.Errorf("the cutover in the %s gave %v", part, err)
		}
		if got, _ := json.Marshal(stored.Object[part]); string(got) != want {
			t.Errorf("the %s is %s, want %s", part, got, want)
		}
	}
}
