package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func sample() *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: `a"<é>\`, UID: "u", ResourceVersion: "7", Generation: 300,
			DeletionTimestamp: new(metav1.Unix(1, 0)), DeletionGracePeriodSeconds: new(int64(30)), Finalizers: []string{"f"},
			Labels:          map[string]string{"a": "", "b": "a"},
			Annotations:     map[string]string{lastAppliedAnnotation: strings.Repeat("x", 200), "kept": "}"},
			OwnerReferences: []metav1.OwnerReference{{UID: "boss", Controller: new(true)}, {UID: "other", Controller: new(false)}},
			ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: "m"}},
		},
		Data: map[string]string{"metadata": `{"name":"decoy"}`},
	}
}

func encodings(t testing.TB) []Raw {
	binary, err1 := sample().Marshal()
	compact, err2 := json.Marshal(sample())
	spaced, err3 := json.MarshalIndent(sample(), " ", "\t")
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return []Raw{{Data: binary}, {Data: compact, JSON: true}, {Data: spaced, JSON: true}}
}

func TestParseReadsTheHeaderAndTrims(t *testing.T) {
	for _, raw := range encodings(t) {
		for _, trim := range []Trim{{}, {ManagedFields: true}, {MetadataOnly: true}} {
			got, err := Parse(nil, raw, trim)
			if err != nil {
				t.Fatal(err)
			}
			want := sample()
			header := Object{
				Raw: got.Raw, Namespace: "ns", Name: want.Name, UID: "u", ResourceVersion: "7", ControllerUID: "boss",
				Labels: "a\x00\x00b\x00a\x00", Generation: 300, Terminating: true, HasFinalizers: true, HasGrace: true,
			}
			if !trim.ManagedFields {
				want.ManagedFields = nil
			}
			if trim.MetadataOnly {
				want.Data = nil
				delete(want.Annotations, lastAppliedAnnotation)
			}
			kept := new(corev1.ConfigMap)
			if raw.JSON {
				err = json.Unmarshal(got.Data, kept)
			} else {
				err = kept.Unmarshal(got.Data)
			}
			if diff := cmp.Diff(header, got) + cmp.Diff(want, kept) + cmp.Diff(want.Labels, got.Labels.Map()); err != nil || diff != "" {
				t.Errorf("JSON=%v %+v: error %v (-want +got):\n%s", raw.JSON, trim, err, diff)
			}
			if !got.Labels.Has("a") || got.Labels.Has("") || got.Labels.Get("b") != "a" {
				t.Errorf("look-ups in %q are wrong", got.Labels)
			}
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestEventsRefuseWhatIsCutShortOrTooLarge(t *testing.T) {
	for name, tc := range map[string]struct {
		r    io.Reader
		json bool
		want error
	}{
		"half a line":   {strings.NewReader(`{"type":"ADDED"`), true, io.ErrUnexpectedEOF},
		"half a length": {strings.NewReader("\x00\x00"), false, io.ErrUnexpectedEOF},
		"no frame":      {strings.NewReader("\x00\x00\x00\x09"), false, io.ErrUnexpectedEOF},
		"a web page":    {strings.NewReader("<html>\n"), true, errJSON},
		"a huge frame":  {strings.NewReader("\xff\xff\xff\xff"), false, errTooLarge},
		"endless line":  {endless{}, true, errTooLarge},
	} {
		if _, err := NewEvents(tc.r, tc.json).Next(new([]byte)); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, raw := range encodings(f) {
		f.Add(raw.Data, raw.JSON)
	}
	f.Add([]byte(`{"type":"ADDED","object":{"items":[1,{}],"metadata":{"continue":"x"}}}`+"\n"), true)
	f.Add([]byte(`{"metadata":{"":0"}"}}`), true)
	f.Add([]byte(`{"metadata":{"":0[}]}}`), true)
	f.Fuzz(func(t *testing.T, data []byte, isJSON bool) {
		_, _ = ParsePage(data)
		_, _, _ = TypeOf(data)
		if isJSON || len(data) > 1 && data[0] == 0 && data[1] == 0 { // longer frames only cost time
			_, _ = NewEvents(bytes.NewReader(data), isJSON).Next(new([]byte))
		}
		first, err := Parse(nil, Raw{Data: data, JSON: isJSON}, Trim{})
		if err != nil {
			return
		}
		if isJSON && json.Valid(data) && !json.Valid(first.Data) {
			t.Fatalf("valid JSON became %q", first.Data)
		}
		if second, err := Parse(nil, first.Raw, Trim{}); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("parsing again gave error %v and:\n%s", err, cmp.Diff(first, second))
		}
	})
}
