package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
)

func renewCommand(load func() (config.Config, error)) *cobra.Command {
	cmd := &cobra.Command{Use: "renew NAME... | --all", Short: "Issue certificates again now, even during the wait after a failure"}
	namespace := cmd.Flags().StringP("namespace", "n", "default", "the namespace of the Certificates")
	all := cmd.Flags().Bool("all", false, "renew every Certificate in the namespace")
	cmd.Args = func(_ *cobra.Command, names []string) error {
		if *all == (len(names) > 0) || *namespace == "" {
			return errors.New("name the Certificates of one namespace to renew, or give --all")
		}
		return nil
	}
	return withCluster(cmd, load, func(c cluster, names []string) error {
		if *all {
			found, err := list[metav1.PartialObjectMetadata](cmd.Context(), c, certificates, *namespace, nil)
			if err != nil {
				return err
			} else if len(found) == 0 {
				return fmt.Errorf("there is no Certificate in the namespace %s", *namespace)
			}
			for _, certificate := range found {
				names = append(names, certificate.Name)
			}
		}
		var errs []error
		for _, name := range names {
			if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return c.renew(cmd.Context(), *namespace, name) }); err != nil {
				errs = append(errs, err)
				continue
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Certificate %s/%s is being issued\n", *namespace, name)
		}
		return errors.Join(errs...)
	})
}

func (c cluster) certificate(ctx context.Context, namespace, name string) (*api.Certificate, error) {
	certificate, err := get[api.Certificate](ctx, c, certificates, namespace, name)
	if certificate == nil && err == nil {
		err = fmt.Errorf("there is no Certificate %q in the namespace %s", name, namespace)
	}
	return certificate, err
}

// renew sets the Issuing condition, as cmctl does.
func (c cluster) renew(ctx context.Context, namespace, name string) error {
	certificate, err := c.certificate(ctx, namespace, name)
	if err != nil {
		return err
	}
	conditions := certificate.Status.Conditions
	if conditions.True(api.Unsupported) {
		return fmt.Errorf("the Certificate %s/%s cannot be issued: %s", namespace, name, conditions.Get(api.Unsupported).Message)
	}
	if conditions.True(api.Issuing) {
		return nil
	}
	conditions.Set(api.Issuing, true, "ManuallyTriggered", "A renewal was asked for", certificate.Generation)
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta     `json:"metadata"`
		Status   api.CertificateStatus `json:"status"`
	}{metav1.ObjectMeta{ResourceVersion: certificate.ResourceVersion}, api.CertificateStatus{Conditions: conditions}})
	if err == nil {
		_, err = c.client.Resource(certificates).Namespace(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
