package secrets_test

import (
	"slices"
	"testing"

	"github.com/spf13/pflag"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets"
)

func TestFlagsAddToTheOptions(t *testing.T) {
	o := secrets.Options{SyncsPerStore: 3}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.AddFlags(flags)
	must(t, flags.Parse([]string{"--secrets-target-kind", "example.com/v1/Mouse=mice, v1/Service"}))
	want := []pintle.Resource{{Group: "example.com", Version: "v1", Kind: "Mouse", Plural: "mice"}, {Version: "v1", Kind: "Service"}}
	if !slices.Equal(o.TargetKinds, want) || o.SyncsPerStore != 3 {
		t.Errorf("got %+v", o)
	}
	for _, bad := range []string{"Widget", "v1/", "/Widget", "a/b/v1/Widget"} {
		if flags.Set("secrets-target-kind", bad) == nil {
			t.Errorf("the kind %q is accepted", bad)
		}
	}
}
