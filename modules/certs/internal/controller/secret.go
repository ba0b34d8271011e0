package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/target"
)

// readSecret returns nil if there is none. The watch on its metadata repeats the run. Its body is
// not cached: runs are hours apart, and a burst of them would keep every private key in memory.
func (r *certificateRun) readSecret(ctx context.Context) (*corev1.Secret, error) {
	header, err := orNil(r.secretHeaders.Get(ctx, r.Certificate.Namespace, r.spec.SecretName))
	// A cache that lags a restore must not cause an order, so its "absent" is believed only once one has begun.
	if err != nil || header == nil && r.status.Conditions.True(api.Issuing) {
		return nil, err
	}
	return orNil(r.liveSecrets.Get(ctx, r.Certificate.Namespace, r.spec.SecretName))
}

// repair makes what is derived from the certificate follow its inputs.
func (r *certificateRun) repair(ctx context.Context) error {
	material, err := target.Held(r.Certificate, r.Secret, r.verdict.Pair)
	if err == nil {
		err = r.write(ctx, material)
	}
	if isUnmet(err) {
		r.remark = "; the Secret is not: " + err.Error()
	}
	return retryable(err)
}

var errSecretChanged = errors.New("the Secret changed while it was being judged")

// write stores material, in one write, in the Secret that was judged. A Secret that is right costs none.
func (r *certificateRun) write(ctx context.Context, material target.Material) error {
	c := r.Certificate
	if r.ca != nil && r.verdict.Reason == "" {
		if trust := r.ca.Trust(material.Pair.Chain, r.trusted(), time.Now()); trust != nil {
			material.CA = trust.PEM()
		}
		r.wakeAt(r.ca.OverlapEnds())
	}
	content, err := target.Render(c, material, r.Secret, func(ref api.SecretKeyRef) ([]byte, error) { return r.secretValue(ctx, c.Namespace, ref) })
	if err != nil {
		return err
	}
	var written target.Written
	edit := func(s *corev1.Secret) (changed bool) {
		changed = len(content.WriteTo(s, written)) > 0
		if r.OwnerReferences && !slices.ContainsFunc(s.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == c.UID }) {
			ref := ownerReference(c, certificateKind)
			ref.Controller = new(metav1.GetControllerOfNoCopy(s) == nil)
			s.OwnerReferences, changed = append(s.OwnerReferences, ref), true
		}
		return changed
	}
	if r.Secret == nil {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: r.spec.SecretName}, Type: corev1.SecretTypeTLS}
		edit(secret)
		if secret, err = r.editSecrets.Create(ctx, secret); err == nil {
			r.Secret = secret
		}
		return err
	}
	if !content.Covers(r.Secret) {
		written = target.WrittenIn(r.Secret)
	}
	edited := r.Secret.DeepCopy()
	if !edit(edited) {
		return nil
	}
	err = r.editSecrets.Edit(ctx, c.Namespace, r.spec.SecretName, func(s *corev1.Secret) error {
		if s.ResourceVersion != r.Secret.ResourceVersion {
			return errSecretChanged
		}
		edit(s)
		return nil
	})
	if err == nil {
		r.Secret = edited
	}
	return err
}
