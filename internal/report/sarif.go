package report

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pintle-dev/pintle/internal/admission"
)

// These are the parts of SARIF 2.1.0 that a report fills in.
type (
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name  string      `json:"name"`
				Rules []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Invocations [1]struct {
			Successful    bool          `json:"executionSuccessful"`
			Notifications []sarifNotice `json:"toolExecutionNotifications,omitempty"`
		} `json:"invocations"`
		ColumnKind string `json:"columnKind"`
	}
	sarifRule struct {
		ID          string    `json:"id"`
		Description sarifText `json:"shortDescription"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
	sarifNotice struct {
		Level   string    `json:"level"`
		Message sarifText `json:"message"`
	}
	sarifResult struct {
		Rule string `json:"ruleId"`
		sarifNotice
		Locations    [1]sarifLocation   `json:"locations"`
		Fingerprints map[string]string  `json:"partialFingerprints"`
		Suppressions []sarifSuppression `json:"suppressions"` // a run has it in every result or in none
	}
	sarifLocation struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region"`
		} `json:"physicalLocation"`
		Logical [1]struct {
			Name string `json:"fullyQualifiedName"`
			Kind string `json:"kind"`
		} `json:"logicalLocations"`
	}
	sarifSuppression struct {
		Kind          string `json:"kind"`
		Justification string `json:"justification"`
	}
)

func (r *Report) writeSARIF(o *output) {
	run := sarifRun{ColumnKind: "unicodeCodePoints"}
	driver, invocation := &run.Tool.Driver, &run.Invocations[0]
	driver.Name, driver.Rules = r.App, []sarifRule{}
	for _, id := range slices.Sorted(maps.Keys(r.Rules)) {
		driver.Rules = append(driver.Rules, sarifRule{id, sarifText{id}})
	}
	invocation.Successful = len(r.NotScanned) == 0
	notify := func(level, text string) {
		invocation.Notifications = append(invocation.Notifications, sarifNotice{level, plain(text)})
	}
	for _, gap := range r.NotScanned {
		notify("error", "not scanned: "+gap.What+": "+gap.Why)
	}
	for _, gap := range r.Notes {
		notify("note", gap.What+": "+gap.Why)
	}
	if r.Omitted > 0 {
		notify("warning", r.omission())
	}
	o.text(`{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","version":"2.1.0","runs":[`)
	openObject(o, run)
	member(o, "results", r.Findings(), sarifResultOf)
	o.text("}]}\n")
}

var sarifMarkup = strings.NewReplacer("](", "] (", "{", "{{", "}", "}}")

// plain keeps a message from being read as a link, [text](target), or as a placeholder, {0}.
func plain(text string) sarifText { return sarifText{sarifMarkup.Replace(text)} }

func sarifResultOf(f Finding) sarifResult {
	level := "note"
	switch f.Outcome {
	case admission.Denied, admission.Failed:
		level = "error"
	case admission.Warned, admission.Audited:
		level = "warning"
	}
	identity := sha256.Sum256(fmt.Appendf(nil, "%q", []string{f.Rule, f.Namespace, f.Kind, f.Name, f.Container, f.Field, f.Message}))
	result := sarifResult{
		Rule: f.Rule, sarifNotice: sarifNotice{level, plain(f.String() + ": " + f.Detail())},
		Fingerprints: map[string]string{"pintle/v1": fmt.Sprintf("%x", identity[:16])}, Suppressions: []sarifSuppression{},
	}
	location := &result.Locations[0]
	name := path.Join(f.Namespace, f.Kind, f.Name)
	location.Logical[0].Name, location.Logical[0].Kind = name, "resource"
	// Code scanning services drop a result with no file, so an object in a cluster gets its name as one.
	uri := url.URL{Path: name}
	if f.File != "" {
		uri.Path = filepath.ToSlash(filepath.Clean(f.File))
	}
	if filepath.IsAbs(f.File) {
		uri.Scheme = "file"
	}
	location.Physical.Artifact.URI, location.Physical.Region.StartLine = uri.String(), max(f.Line, 1)
	if f.Exemption != "" {
		result.Suppressions = []sarifSuppression{{"external", "Exemption " + f.Exemption}}
	}
	return result
}
