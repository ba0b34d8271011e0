package controller

import (
	"context"
	"crypto/x509"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

func TestNoPrivateKeyOutlastsATermOfLeadership(t *testing.T) {
	m := &module{metrics: newMetrics()}
	key := made(pki.NewKey(api.PrivateKey{Algorithm: api.ECDSA}))(t)
	m.issuances.of("web").key.Store(&nextKey{Signer: key})
	made(m.accountFor(&api.ACME{}, "", made(pki.EncodeKey(key, ""))(t)))(t)
	m.answers.Store(types.UID("challenge"), answer{"token", "key"})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := m.forgetAfterTerm(ended); err != nil {
		t.Fatal(err)
	}
	if _, answers := m.answers.find("token"); answers || m.issuances.peek("web") != nil || len(m.accounts.clients) > 0 {
		t.Error("an answer, a certificate's key or an account's key is still held")
	}
}

func TestOnlyATimelyRenewalPassesTheHourlyLimit(t *testing.T) {
	for _, c := range []struct {
		age, left time.Duration
		mismatch  string
		want      bool
	}{
		{7 * time.Minute, 3 * time.Minute, "", true}, {3 * time.Minute, 7 * time.Minute, "", false},
		{7 * time.Second, 3 * time.Second, "", false}, {7 * time.Minute, 3 * time.Minute, decide.SecretMismatch, false},
	} {
		leaf := &x509.Certificate{NotBefore: time.Now().Add(-c.age), NotAfter: time.Now().Add(c.left)}
		run := &certificateRun{verdict: decide.Verdict{Pair: &pki.Pair{Chain: pki.Chain{leaf}}, Reason: c.mismatch}}
		run.Certificate = &api.Certificate{}
		if run.pastHalfItsLife() != c.want {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}

func TestASlowCAIsGivenAsLongAsCertManagerGivesIt(t *testing.T) {
	timeout := config.Config{}.ACMEClient(&api.ACME{}).Timeout
	const longestRun = 6 // The directory, a nonce, the order, finalizing, and two chains.
	if timeout < 90*time.Second || caTimeout < longestRun*timeout {
		t.Errorf("a call may take %s, and a run %s", timeout, caTimeout)
	}
}

func TestAChildKeepsTheLabelsThatASolverMaySelect(t *testing.T) {
	marks := map[string]string{"argocd.argoproj.io/instance": "shop", "pintle.dev/owner": "x", "team": "web"}
	meta := childMeta(&metav1.ObjectMeta{Labels: marks, Annotations: marks}, certificateKind, "child")
	if got := fmt.Sprint(meta.Labels, meta.Annotations); got != "map[argocd.argoproj.io/instance:shop team:web] map[team:web]" {
		t.Errorf("got %s", got)
	}
}

func TestAnOrderAsksForWhatCertManagersWould(t *testing.T) {
	got := identifiersOf(api.OrderSpec{
		CommonName: "c.test", DNSNames: []string{"b.test", "a.test", "b.test"}, IPAddresses: []string{"192.0.2.1"},
	})
	if want := "[{dns a.test} {dns b.test} {dns c.test} {ip 192.0.2.1}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	csr := &x509.CertificateRequest{DNSNames: []string{"a.test"}}
	if order := made(orderFor(&api.CertificateRequest{}, csr, &api.ACME{EnableDurationFeature: true}))(t); order.Spec.Duration != "" {
		t.Errorf("a request with no duration asks for %s", order.Spec.Duration)
	}
}
