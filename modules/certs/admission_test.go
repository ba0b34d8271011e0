package certs_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/pintle-dev/pintle/internal/testenv"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

func TestAnInvalidSpecIsRefusedByItsField(t *testing.T) {
	w := newWorld(t)
	running := w.startAll()
	const certificate, account = "secretName: s, issuerRef: {name: i}, ", "server: 'https://ca.test', privateKeySecretRef: {name: k}"
	for _, c := range []struct{ kind, spec, field string }{
		{"Certificate", "issuerRef: {name: i}, commonName: a", "spec.secretName"},
		{"Certificate", certificate, "spec.dnsNames"},
		{"Certificate", certificate + "dnsNames: a.test", "spec.dnsNames"},
		{"Certificate", certificate + "dnsNames: [é.test]", "spec.dnsNames[0]"},
		{"Certificate", certificate + "commonName: " + strings.Repeat("a", 65), "spec.commonName"},
		{"Certificate", certificate + "commonName: a, duration: 90d", "spec.duration"},
		{"Certificate", certificate + "commonName: a, duration: 2h, renewBefore: 3h", "spec.renewBefore"},
		{"Certificate", certificate + "commonName: a, privateKey: {size: 1024}", "spec.privateKey.size"},
		{"Certificate", certificate + "commonName: a, usages: [flying]", "spec.usages[0]"},
		{"Certificate", certificate + "commonName: a, keystores: {jks: {create: true}}", "spec.keystores.jks.passwordSecretRef"},
		{"Certificate", certificate + "commonName: a, secretTemplate: {annotations: {cert-manager.io/issuer-name: x}}", "spec.secretTemplate.annotations"},
		{"Certificate", "secretName: s, commonName: a, issuerRef: {name: i, kind: Other}", "spec.issuerRef.kind"},
		{"CertificateRequest", "issuerRef: {name: i}, request: AAAA", "spec.request"},
		{"Issuer", "", "set one of acme, ca and selfSigned"},
		{"Issuer", "acme: {server: nowhere, privateKeySecretRef: {name: k}}", "spec.acme.server"},
		{"Issuer", "acme: {" + account + ", solvers: [{dns01: {rfc2136: {nameserver: a.test, tsigAlgorithm: ROT13}}}]}", "spec.acme.solvers[0].dns01.rfc2136.tsigAlgorithm"},
		{"Issuer", "acme: {" + account + ", solvers: [{http01: {ingress: {class: a, name: b}}}]}", "spec.acme.solvers[0].http01.ingress"},
	} {
		if err := w.try(c.kind, "bad", "spec: {%s}", c.spec); err == nil || !strings.Contains(err.Error(), c.field) {
			t.Errorf("%s {%s}: got %v, want a refusal that names %s", c.kind, c.spec, err, c.field)
		}
	}

	w.apply("Issuer", "issuer", "spec: {selfSigned: {}}")
	w.certify("web", "dnsNames: [a.test]")
	c := w.ready("web", 1)
	w.contains(must(fetch[api.CertificateRequest](w, "CertificateRequest", "web-1")).Spec.Username, "system:serviceaccount:$NS:app")
	w.contains(fmt.Sprint(w.patchAs(w.client, "CertificateRequest", "web-1", "spec: {isCA: true}")), "cannot be changed")
	testenv.Eventually(t, func() error {
		response := must(http.Get(running.MetricsURL))
		defer response.Body.Close()
		metrics := testenv.ParseMetrics(t, must(io.ReadAll(response.Body)))
		got := fmt.Sprint(metrics.Sum("certmanager_certificate_ready_status", "name=web", "condition=True", "issuer_name=issuer"),
			metrics.Sum("certmanager_issuer_ready_status", "condition=True"), int64(metrics.Sum("certmanager_certificate_expiration_timestamp_seconds", "namespace="+w.ns)))
		if want := fmt.Sprint(1, 1, c.Status.NotAfter.Unix()); got != want {
			return fmt.Errorf("the metrics are %s, want %s", got, want)
		}
		return nil
	})
}

func TestExternalApproversAndIssuersWork_C12(t *testing.T) {
	w := newWorld(t)
	w.options.DisableApprover = true
	w.openCRD("external.test", "Signer")
	w.startAll()
	status := rbacv1.PolicyRule{APIGroups: []string{api.Group}, Resources: []string{"certificaterequests/status"}, Verbs: []string{"patch"}}
	w.grant("nobody", map[string][]rbacv1.PolicyRule{w.ns: {status}})
	w.grant("approver", map[string][]rbacv1.PolicyRule{w.ns: {status, {
		APIGroups: []string{api.Group}, Resources: []string{"signers"}, Verbs: []string{"approve"}, ResourceNames: []string{"signers.external.test/" + w.ns + ".theirs", "issuers.cert-manager.io/*"},
	}}})
	decide := func(account, request, condition string) error {
		await(w, "CertificateRequest", request, func(*struct{}) bool { return true })
		return w.patchAs(testenv.ClientFor(t, testenv.AsIn(t, w.admin, w.ns, account)), "CertificateRequest", request+"/status", `status: {conditions: [{type: %s, status: "True", reason: Policy, message: says the test}]}`, condition)
	}
	ca := w.putCA(time.Hour)
	sign := func(request string, wrongKey bool) []byte {
		check(t, decide("approver", request, api.Approved))
		r := must(fetch[api.CertificateRequest](w, "CertificateRequest", request))
		template := pki.Template(&r.Spec, must(pki.ParseCSR(r.Spec.Request)), time.Now())
		if wrongKey {
			template.PublicKey = ca.Key.Public()
		}
		crt, root, err := ca.Sign(template)
		check(t, err)
		w.patch("CertificateRequest", request+"/status", `status: {certificate: %s, ca: %s, conditions: [{type: Approved, status: "True", reason: Policy}, {type: Ready, status: "True", reason: Issued}]}`, b64(crt), b64(root))
		return crt
	}

	w.apply("Certificate", "web", "spec: {secretName: web, dnsNames: [a.test], privateKey: {algorithm: ECDSA}, issuerRef: {name: theirs, kind: Signer, group: external.test}}")
	w.contains(fmt.Sprint(decide("nobody", "web-1", api.Approved)), "lacks the verb approve")
	crt := sign("web-1", false)
	w.ready("web", 1)
	secret := w.secret("web")
	if !bytes.Equal(secret.Data["tls.crt"], crt) {
		t.Error("the Secret does not hold what the external issuer signed")
	}
	w.contains(fmt.Sprint(decide("approver", "web-1", api.Denied)), "cannot be changed")
	w.renew("web")
	sign("web-2", true)
	w.says("Certificate", "web", api.Issuing, "it is for another key than was sent")
	w.untouched(secret)

	w.apply("Issuer", "issuer", "spec: {selfSigned: {}}")
	w.certify("allowed", "dnsNames: [a.test]")
	w.certify("denied", "dnsNames: [a.test]")
	check(t, decide("approver", "denied-1", api.Denied))
	w.says("Certificate", "denied", api.Issuing, "False Policy")
	if _, err := fetch[corev1.Secret](w, "Secret", "allowed"); err == nil {
		t.Error("a request was signed before it was approved")
	}
	check(t, decide("approver", "allowed-1", api.Approved))
	w.ready("allowed", 1)
	w.tidy()
}
