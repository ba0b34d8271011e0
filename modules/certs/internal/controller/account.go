package controller

import (
	"cmp"
	"context"
	"encoding/base64"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/modules/certs/internal/acme"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// accounts holds one client for each account, so that its users share nonces, connections and pauses.
type accounts struct {
	mu      sync.Mutex
	clients map[string]*account
}

type account struct {
	*acme.Client
	keyHash string
	used    time.Time
}

func (a *accounts) clear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clients = nil
}

func (m *module) accountFor(spec *api.ACME, accountURL string, keyPEM []byte) (*account, error) {
	id := digest(spec.Server, accountURL, string(keyPEM), string(spec.CABundle), strconv.FormatBool(spec.SkipTLSVerify))
	m.accounts.mu.Lock()
	defer m.accounts.mu.Unlock()
	if a := m.accounts.clients[id]; a != nil {
		a.used = time.Now()
		return a, nil
	}
	key, err := pki.ParseKey(keyPEM)
	if err != nil {
		return nil, lacking("the account key in Secret %q: %v", spec.PrivateKeySecretRef.Name, err)
	}
	outside := m.ACMEClient(spec)
	outside.Transport = countedTransport{outside.Transport, m.metrics}
	a := &account{Client: acme.New(spec.Server, accountURL, key, outside), keyHash: pki.KeyHash(key), used: time.Now()}
	clients := map[string]*account{id: a}
	for other, client := range m.accounts.clients {
		if time.Since(client.used) < 24*time.Hour {
			clients[other] = client
		}
	}
	m.accounts.clients = clients
	return a, nil
}

// acmeOf returns an ACME issuer that is ready, and its client.
func (m *module) acmeOf(ctx context.Context, namespace string, ref api.IssuerRef) (*api.Issuer, *acme.Client, error) {
	issuer, err := m.readyIssuer(ctx, namespace, ref)
	if err != nil {
		return nil, nil, err
	}
	if issuer.Spec.ACME == nil || issuer.Status.ACME == nil {
		return nil, nil, lacking("%s has no ACME account", ref)
	}
	key, err := m.secretValue(ctx, m.SecretsOf(issuer), config.AccountKey(issuer.Spec.ACME))
	if err != nil {
		return nil, nil, err
	}
	a, err := m.accountFor(issuer.Spec.ACME, issuer.Status.ACME.URI, key)
	if err != nil {
		return nil, nil, err
	}
	if a.keyHash != issuer.Status.ACME.LastPrivateKeyHash {
		return nil, nil, lacking("the account key of %s has changed, and is not registered yet", ref)
	}
	return issuer, a.Client, nil
}

// register makes sure that the issuer has an account. It calls the CA only when something has changed.
func (m *module) register(ctx context.Context, issuer *api.Issuer, requeue func(time.Duration)) (reason string, err error) {
	const registered = "ACMEAccountRegistered"
	spec := issuer.Spec.ACME
	key, err := m.accountKey(ctx, issuer)
	var a *account
	if err == nil {
		a, err = m.accountFor(spec, "", key)
	}
	if isUnmet(err) {
		return "ErrVerifyACMEAccount", err
	} else if err != nil {
		return "", err
	}
	ready := issuer.Status.Conditions.Get(api.Ready)
	if ready.Status == metav1.ConditionTrue && isCurrent(ready, issuer.Generation) &&
		decide.HasAccount(issuer, a.keyHash) && issuer.Status.ACME.LastRegisteredEmail == spec.Email {
		return registered, nil
	}
	kind, self := cmp.Or(issuer.Kind, api.IssuerKind), api.IssuerRef{Name: issuer.Name}
	release := m.shares.take(kind, issuer.Namespace, self, ready.Status == metav1.ConditionFalse)
	if release == nil {
		requeue(time.Second)
		return "", nil
	}
	defer release()
	uri, err := a.Register(ctx, spec.Email, func() (*acme.Binding, error) { return m.binding(ctx, issuer) })
	if acme.Refused(err) {
		err = lacking("the CA refused the account: %v", err)
	}
	if err != nil {
		return "ErrRegisterACMEAccount", err
	}
	issuer.Status.ACME = &api.AccountStatus{URI: uri, LastRegisteredEmail: spec.Email, LastPrivateKeyHash: a.keyHash}
	return registered, nil
}

// accountKey makes an RSA key where there is none, since cert-manager would refuse any other after a switch back.
func (m *module) accountKey(ctx context.Context, issuer *api.Issuer) ([]byte, error) {
	namespace, ref := m.SecretsOf(issuer), config.AccountKey(issuer.Spec.ACME)
	existing, err := orNil(m.secrets.Get(ctx, namespace, ref.Name))
	if err != nil {
		return nil, err
	}
	if existing != nil || issuer.Spec.ACME.DisableAccountKeyGeneration {
		return m.secretValue(ctx, namespace, ref)
	}
	key, err := pki.NewKey(api.PrivateKey{})
	if err != nil {
		return nil, err
	}
	encoded, err := pki.EncodeKey(key, "PKCS1")
	if err != nil {
		return nil, err
	}
	_, err = m.editSecrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: ref.Name, Labels: map[string]string{"app.kubernetes.io/managed-by": "cert-manager"}},
		Data:       map[string][]byte{ref.Key: encoded},
	})
	if err != nil {
		issuer.Status.Conditions.Set(api.Ready, false, "ErrRegisterACMEAccount", err.Error(), issuer.Generation)
	}
	return encoded, err
}

func (m *module) binding(ctx context.Context, issuer *api.Issuer) (*acme.Binding, error) {
	spec := issuer.Spec.ACME.ExternalAccountBinding
	if spec == nil {
		return nil, nil
	}
	text, err := m.secretValue(ctx, m.SecretsOf(issuer), spec.KeySecretRef)
	if err != nil {
		return nil, err
	}
	key, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(string(text)), "="))
	if err != nil {
		return nil, lacking("the value %q of Secret %q must be the binding's key as base64url text", spec.KeySecretRef.Key, spec.KeySecretRef.Name)
	}
	return &acme.Binding{KeyID: spec.KeyID, Key: key}, nil
}

// reportLostAccount makes an issuer register again, as after its CA was reset.
func (m *module) reportLostAccount(ctx context.Context, issuer *api.Issuer) error {
	const message = "The CA no longer knows the account"
	mark := func(latest *api.Issuer) error {
		if latest.Status.ACME != nil && latest.Status.ACME.URI == issuer.Status.ACME.URI {
			latest.Status.Conditions.Set(api.Ready, false, "ErrVerifyACMEAccount", message, latest.Generation)
		}
		return nil
	}
	if issuer.Namespace != "" {
		return m.editIssuers.EditStatus(ctx, issuer.Namespace, issuer.Name, mark)
	}
	return m.editClusterIssuers.EditStatus(ctx, "", issuer.Name, func(latest *api.ClusterIssuer) error { return mark((*api.Issuer)(latest)) })
}
