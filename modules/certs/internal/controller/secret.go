package controller

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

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
		r.remark = "; its Secret cannot be brought up to date: " + err.Error()
	}
	return retryable(err)
}

var errSecretChanged = errors.New("the Secret changed while it was being judged")

// write stores material, in one write, in the Secret that was judged. A Secret that is right costs none.
func (r *certificateRun) write(ctx context.Context, material target.Material) error {
	c := r.Certificate
	if r.ca != nil && r.verdict.Reason == "" {
		material.Follow(r.ca, r.Secret)
		r.wakeAt(r.ca.OverlapEnds())
	}
	content, err := target.Render(c, material, r.Secret, func(ref api.SecretKeyRef) ([]byte, error) { return r.secretValue(ctx, c.Namespace, ref) })
	if err != nil {
		return err
	}
	wanted := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: r.spec.SecretName, Labels: content.Labels, Annotations: content.Annotations},
		Type:       corev1.SecretTypeTLS, Data: content.Data,
	}
	if r.Secret != nil {
		if len(content.Changes(r.Secret)) == 0 && (!r.OwnerReferences || target.IsOwned(r.Secret, c)) {
			return nil
		}
		wanted.UID, wanted.ResourceVersion, wanted.Type = r.Secret.UID, r.Secret.ResourceVersion, r.Secret.Type
	}
	if r.OwnerReferences {
		wanted.OwnerReferences = []metav1.OwnerReference{r.ownerOfSecret()}
	}
	// It is an apply under cert-manager's name, so that either controller can remove what the other wrote.
	stored, err := r.editSecrets.Apply(ctx, wanted)
	if apierrors.IsConflict(err) {
		return errSecretChanged
	} else if err != nil {
		return err
	}
	r.Secret = stored
	return nil
}

// ownerOfSecret keeps a reference that is there as it is, since changing one may take further rights.
func (r *certificateRun) ownerOfSecret() metav1.OwnerReference {
	ref := ownerReference(r.Certificate, certificateKind)
	if r.Secret == nil {
		return ref
	}
	for _, existing := range r.Secret.OwnerReferences {
		if existing.UID == ref.UID {
			return existing
		}
	}
	ref.Controller = new(metav1.GetControllerOfNoCopy(r.Secret) == nil)
	return ref
}

// correctOwnership removes an owner reference from when those were on, and turns fields that
// were written by an update into applied ones. It comes before the Secret is judged, and changes no value.
func (r *certificateRun) correctOwnership(ctx context.Context) error {
	if r.Secret == nil || !target.WasUpdated(r.Secret) && (r.OwnerReferences || len(target.OwnersWritten(r.Secret)) == 0) {
		return nil
	}
	err := r.editSecrets.Edit(ctx, r.Secret.Namespace, r.Secret.Name, func(s *corev1.Secret) error {
		if !r.OwnerReferences {
			written := target.OwnersWritten(s)
			s.OwnerReferences = slices.DeleteFunc(s.OwnerReferences, func(o metav1.OwnerReference) bool { return slices.Contains(written, o) })
		}
		return csaupgrade.UpgradeManagedFields(s, sets.New(target.Manager), target.Manager)
	})
	if err != nil {
		return err
	}
	secret, err := r.readSecret(ctx)
	if err == nil {
		r.Secret = secret
	}
	return err
}
