package render

import (
	"fmt"
	"strings"
	"testing"
)

func TestFunctionsGiveWhatESOsGive(t *testing.T) {
	const block = "-----BEGIN KEY-----\nAAAA\n-----END KEY-----\n"
	data := map[string]string{"block": block}
	for text, want := range map[string]string{
		`{{ htpasswd "app" "a&b" "sha" }}`:                  "app:{SHA}nOqOdPU0Nj44U3+5S+1NV+q7zT4= <nil>",
		`{{ htpasswd "app" "a&b" "bcrypt" | substr 0 8 }}`:  "app:$2a$ <nil>",
		`{{ htpasswd "app" "a&b" | substr 0 8 }}`:           "app:$2a$ <nil>",
		`[{{ filterPEM "key" "" }}]`:                        "[] <nil>",
		`[{{ filterPEM "certificate" .block }}]`:            "[] <nil>",
		`{{ print "junk" .block | filterPEM "key" }}`:       block + " <nil>",
		`{{ print .block "junk" | filterPEM "other" }}`:     "filterPEM refused",
		`{{ (semver "1.2.3").LessThan (semver "1.10.0") }}`: "true <nil>",
	} {
		out, err := Lenient(t.Context(), text, data)
		if got := fmt.Sprintf("%s %v", out, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestCheckCountsTheArgumentsOfCallsThatAlwaysRun(t *testing.T) {
	for text, valid := range map[string]bool{
		`{{ upper .a .b }}`: false, `{{ .a | trunc }}`: false, `{{ quote (b64enc) }}`: false,
		`{{ .a | trunc 3 | quote }}`: true, `{{ now }}{{ list }}`: true, `{{ if false }}{{ upper }}{{ end }}`: true,
		`{{ or .a (upper) }}`: true, `{{ define "t" }}{{ end }}`: true, `{{/* nothing */}}`: true,
	} {
		if err := Check(text); (err == nil) != valid {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
