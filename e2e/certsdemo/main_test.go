package main

import (
	"strings"
	"testing"
)

func TestItPrintsACertificateFromPebble(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, t.Output()); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"*.shop.test", "Issued by: Pebble Intermediate"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
}
