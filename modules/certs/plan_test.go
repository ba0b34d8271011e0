package certs_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestPlanNamesWhatASwitchWouldIssueAndChangesNothing(t *testing.T) {
	w := selfSignedWorld(t)
	stop := w.start()
	issued := []string{"kept", "edited", "labelled"}
	for _, name := range issued {
		w.certify(name, "dnsNames: [a.test]")
	}
	var secrets []*corev1.Secret
	for _, name := range issued {
		w.ready(name, 1)
		secrets = append(secrets, w.secret(name))
	}
	stop()
	w.certify("edited", "dnsNames: [b.test]")
	w.certify("labelled", "dnsNames: [a.test], secretTemplate: {labels: {team: web}}")
	w.certify("new", "dnsNames: [a.test]")
	w.certify("odd", "dnsNames: [a.test], nameConstraints: {critical: true}")
	w.apply("Issuer", "acme", "spec: {acme: {%s}}", w.newFront(w.pebble).account())

	output, code := w.command("plan", "-o", "json")
	got := map[string]string{}
	for line := range strings.Lines(output) {
		var f struct{ Action, Name string }
		if json.Unmarshal([]byte(line), &f) == nil {
			got[f.Name] = f.Action
		}
	}
	want := map[string]string{"issuer": "keep", "acme": "register", "kept": "keep", "edited": "issue", "labelled": "update", "new": "issue", "odd": "unsupported"}
	if diff := cmp.Diff(want, got); diff != "" || code != 1 {
		t.Errorf("plan exited with %d; its actions (-want +got):\n%s", code, diff)
	}
	w.contains(output, "dnsNames", "spec.nameConstraints", "Secret $NS/account does not exist")
	for _, secret := range secrets {
		w.untouched(secret)
	}
	if n := len(all[struct{}](w, "CertificateRequest")); n != len(issued) {
		t.Errorf("there are %d requests", n)
	}
}
