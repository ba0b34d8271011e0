package plan

import (
	"strings"
	"testing"

	"github.com/pintle-dev/pintle/modules/secrets/internal/validate"
)

func TestEveryDocumentIsJudgedWhateverTheLineEndings(t *testing.T) {
	const head = "apiVersion: generators.external-secrets.io/v1alpha1\nkind: Password\n"
	p := &Planner{Rules: &validate.Rules{}}
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		text := strings.ReplaceAll("\ufeff"+head+"---\n"+head+"spec: {length: -1}\n---\n{", "\n", ending)
		found, err := p.Files([]string{"-"}, strings.NewReader(text))
		if err != nil || len(found) != 3 || found[0].Verdict != Accepted || found[1].Verdict != Invalid || found[2].Verdict != Unreadable {
			t.Errorf("%q: got %+v, %v", ending, found, err)
		}
	}
	if _, err := p.Files([]string{"-"}, strings.NewReader("")); err == nil {
		t.Error("an empty input passed")
	}
}
