package pintle_test

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle"
)

func Example_admission() {
	app := pintle.New("shop")
	c := app.Capability("hardening")

	pintle.When[corev1.Pod](c).InNamespace("shop").On(pintle.Create).
		Mutate("no-token", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			r.Object.Spec.AutomountServiceAccountToken = new(false)
			return nil
		}).
		Validate("no-host-network", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			if r.Object.Spec.HostNetwork {
				return pintle.Deny("spec.hostNetwork must be false")
			}
			return nil
		})

	app.Main()
}

func Example_operator() {
	type Certificate struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Secret string `json:"secret" crd:"required"`
		} `json:"spec"`
	}

	app := pintle.New("publisher")
	c := app.Capability("certificates", pintle.Namespaces("shop", "blog"))
	pintle.Define[Certificate](c, pintle.Resource{Group: "example.com", Version: "v1", Kind: "Certificate", Plural: "certificates"})
	secrets, configMaps := pintle.Reads[corev1.Secret](c), pintle.Owns[corev1.ConfigMap](c)

	pintle.When[Certificate](c).Reconcile("publish", func(ctx context.Context, r *pintle.Run[Certificate]) error {
		s, err := secrets.Get(ctx, r.Object.Namespace, r.Object.Spec.Secret)
		if errors.Is(err, pintle.ErrNotFound) { // runs again when the Secret appears
			return pintle.Wait("SecretMissing", "secret %q does not exist", r.Object.Spec.Secret)
		} else if err != nil {
			return err
		}
		_, err = configMaps.Apply(ctx, r, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: r.Object.Name},
			Data:       map[string]string{"ca.crt": string(s.Data["ca.crt"])},
		})
		return err
	})

	app.Main()
}
