package pintletest

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/internal/check"
	"github.com/pintle-dev/pintle/internal/objfile"
)

// FileResult is the verdict on one document of a file.
type FileResult struct {
	Result[unstructured.Unstructured]
	File string
	Line int
}

// AdmitFiles does what the check command does with a file or a folder: it judges the creation of each
// object, and of the Pods that workloads would make. Of the options, [As], [InNamespace] and [With] apply.
func AdmitFiles(t testing.TB, app *pintle.App, path string, options ...AdmitOption) []FileResult {
	t.Helper()
	s := newSettings(options)
	documents := readFiles(t, path)
	resolve(t, app)
	inputs := check.Prepare(declared(app), documents, s.namespace)
	checker := s.checker(t, app, check.Options{Objects: check.Objects(inputs)})
	defer checker.Close()
	var results []FileResult
	for report, err := range checker.Each(t.Context(), inputs, s.user) {
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, FileResult{resultOf[unstructured.Unstructured](t, report.Admission), report.File, report.Line})
	}
	return results
}

func readFiles(t testing.TB, path string) []objfile.Document {
	t.Helper()
	var documents []objfile.Document
	for d, err := range objfile.Read([]string{path}, nil) {
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, d)
	}
	if len(documents) == 0 {
		t.Fatalf("%s holds no objects", path)
	}
	return documents
}
