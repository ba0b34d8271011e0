package controller

import (
	"cmp"
	"context"
	"crypto"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

type nextKey struct {
	crypto.Signer
	revision int
}

// keySecretName needs no record, so that a crash cannot orphan the Secret.
func (r *certificateRun) keySecretName() string {
	return cmp.Or(r.status.NextPrivateKeySecretName, childName(r.Certificate.Name, digest(string(r.Certificate.UID), strconv.Itoa(r.status.Revision))[:5]))
}

// keySecret returns nil if there is none.
func (r *certificateRun) keySecret(ctx context.Context) (*corev1.Secret, error) {
	secret, err := orNil(r.secrets.Get(ctx, r.Certificate.Namespace, r.keySecretName()))
	if secret == nil || metav1.IsControlledBy(secret, r.Certificate) && secret.Labels[api.NextPrivateKey] == "true" {
		return secret, err
	}
	if r.status.NextPrivateKeySecretName == "" {
		return nil, nil // someone else's, so creating ours will fail and say so
	}
	r.status.NextPrivateKeySecretName = ""
	return r.keySecret(ctx)
}

// nextKey returns the key of the coming revision. It is kept in a Secret unless signing takes
// only a moment and costs nothing, so that after a crash it is simplest to start again.
func (r *certificateRun) nextKey(ctx context.Context) (crypto.Signer, error) {
	var kept crypto.Signer
	if r.spec.PrivateKey.RotationPolicy == "Never" && r.Secret != nil {
		if kept, _ = pki.ParseKey(r.Secret.Data[corev1.TLSPrivateKeyKey]); kept != nil && !pki.Fits(kept.Public(), r.spec.PrivateKey) {
			const message = "The key in the Secret does not fit spec.privateKey, and rotationPolicy is Never: set it to Always, or delete the key"
			r.run.Warning("CannotRegenerateKey", message)
			return nil, lacking(message)
		}
	}
	suits := func(key crypto.Signer) bool {
		return pki.Fits(key.Public(), r.spec.PrivateKey) && (kept == nil || pki.SameKey(kept.Public(), key.Public()))
	}
	secret, err := r.keySecret(ctx)
	if err != nil {
		return nil, err
	}
	if secret != nil {
		if key, err := pki.ParseKey(secret.Data[corev1.TLSPrivateKeyKey]); err == nil && suits(key) {
			r.status.NextPrivateKeySecretName = secret.Name
			return key, nil
		}
		if err := r.editSecrets.Delete(ctx, secret); err != nil {
			return nil, err
		}
		r.forgetKey()
	}

	key, memory := kept, r.issuances.of(r.Certificate.UID)
	if held := memory.key.Load(); held != nil && held.revision == r.status.Revision && suits(held.Signer) {
		key = held.Signer
	} else if key == nil {
		if key, err = pki.NewKey(r.spec.PrivateKey); err != nil {
			return nil, err
		}
	}
	memory.key.Store(&nextKey{key, r.status.Revision})
	if r.Approve && r.signer != nil && r.signer.Spec.ACME == nil {
		return key, nil
	}
	encoded, err := pki.EncodeKey(key, "PKCS8")
	if err != nil {
		return nil, err
	}
	secret, err = r.editSecrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Certificate.Namespace, Name: r.keySecretName(), Labels: map[string]string{api.NextPrivateKey: "true", api.Watched: "true"},
			OwnerReferences: []metav1.OwnerReference{ownerReference(r.Certificate, certificateKind)},
		},
		Data: map[string][]byte{corev1.TLSPrivateKeyKey: encoded},
	})
	if err != nil {
		return nil, err
	}
	r.status.NextPrivateKeySecretName = secret.Name
	return key, nil
}

// forgetKey leaves the key's Secret to dropSpentKeys.
func (r *certificateRun) forgetKey() {
	r.status.NextPrivateKeySecretName = ""
	r.issuances.of(r.Certificate.UID).key.Store(nil)
}

// dropSpentKeys deletes the Secrets of keys that no issuance needs, cert-manager's among them. The end of an issuance
// is recorded first: cert-manager would order again if it found one under way whose key was gone.
func (r *certificateRun) dropSpentKeys(ctx context.Context) error {
	needed := r.keySecretName()
	if !r.status.Conditions.True(api.Issuing) {
		needed = ""
		r.forgetKey()
	}
	owned, err := r.secretHeaders.ControlledBy(ctx, r.Certificate)
	if err != nil {
		return err
	}
	for _, header := range owned {
		inUse := header.Name == needed || header.Name == r.spec.SecretName
		if header.Labels[api.NextPrivateKey] != "true" || inUse || header.DeletionTimestamp != nil {
			continue
		}
		if err := r.run.SaveStatus(ctx); err != nil {
			return err
		}
		if err := r.editSecrets.Delete(ctx, &corev1.Secret{ObjectMeta: header.ObjectMeta}); err != nil {
			return err
		}
	}
	return nil
}
