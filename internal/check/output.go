package check

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/patch"
	"github.com/pintle-dev/pintle/internal/term"
)

type jsonLine struct {
	File       string           `json:"file"`
	Line       int              `json:"line"`
	Kind       string           `json:"kind"`
	Namespace  string           `json:"namespace"`
	Name       string           `json:"name"`
	Allowed    bool             `json:"allowed"`
	Violations []decl.Violation `json:"violations"`
	Warnings   []string         `json:"warnings"`
	Patch      patch.Patch      `json:"patch"`
	Unmatched  bool             `json:"unmatched,omitempty"`
}

// WriteJSON prints the report as one line. Lists are never null.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(jsonLine{
		File: r.File, Line: r.Line, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name, Allowed: r.Allowed(),
		Violations: append([]decl.Violation{}, r.Violations...), Warnings: append([]string{}, r.Warnings...),
		Patch: append(patch.Patch{}, r.ShownPatch()...), Unmatched: !r.Matched(),
	})
}

// Print shows the report to a person.
func (r *Report) Print(p *term.Printer) {
	p.Result(fmt.Sprintf("%s (%s:%d)", term.Object(r.Kind, r.Namespace, r.Name), r.File, r.Line), r.Result)
}
