// Command hello is a small set of admission policies.
//
//	go run ./examples/hello dev --apply examples/hello/samples
//	go run ./examples/hello check examples/hello/samples
package main

import (
	"context"
	"errors"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
)

const scanned = "example.com/scanned"

func main() { newApp().Main() }

func newApp() *pintle.App {
	app := pintle.New("hello")

	hardening := app.Capability("hardening", pintle.Description("Safe defaults and limits for Pods"))
	pintle.When[corev1.Pod](hardening).On(pintle.Create).
		Mutate("no-escalation", defaultNoEscalation).
		Validate("no-host-network", refuseHostNetwork).
		Validate("no-privileged", refusePrivileged)
	pintle.When[corev1.Pod](hardening).On(pintle.Create, pintle.Update).
		Validate("pinned-images", requirePinnedImages)
	// Only the scanner may say that a Pod was scanned, so a new one cannot bring the label along.
	pintle.When[corev1.Pod](hardening).WithLabel(scanned).On(pintle.Create).
		Mutate("not-yet-scanned", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			r.RemoveLabel(scanned)
			return nil
		})

	housekeeping := app.Capability("housekeeping", pintle.Description("Guards against slips"))
	pintle.When[corev1.ConfigMap](housekeeping).WithLabel("example.com/protected", "true").On(pintle.Delete).
		Validate("protected", func(context.Context, *pintle.Request[corev1.ConfigMap]) error {
			return pintle.Deny("remove the label example.com/protected before deleting this")
		})

	uniqueHosts(app.Capability("routing", pintle.Description("Keeps Ingresses from taking each other's traffic")))
	return app
}

func defaultNoEscalation(_ context.Context, r *pintle.Request[corev1.Pod]) error {
	for _, c := range r.Containers() {
		if c.SecurityContext == nil {
			c.SecurityContext = &corev1.SecurityContext{}
		}
		// The API server refuses the setting on a privileged container, in less helpful words than ours.
		if c.SecurityContext.AllowPrivilegeEscalation == nil && !privileged(c) {
			c.SecurityContext.AllowPrivilegeEscalation = new(false)
		}
	}
	return nil
}

func refuseHostNetwork(_ context.Context, r *pintle.Request[corev1.Pod]) error {
	if r.Object.Spec.HostNetwork {
		return pintle.Deny("spec.hostNetwork must be false")
	}
	return nil
}

func refusePrivileged(_ context.Context, r *pintle.Request[corev1.Pod]) error {
	var denials []error
	for _, c := range r.Containers() {
		if privileged(c) {
			denials = append(denials, pintle.Deny("must not be privileged").Container(c.Name))
		}
	}
	return errors.Join(denials...)
}

func privileged(c *corev1.Container) bool {
	return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
}

func requirePinnedImages(_ context.Context, r *pintle.Request[corev1.Pod]) error {
	var denials []error
	for _, c := range r.Containers() {
		// Only the last part of the path can have a tag or digest: a colon before it is a registry's port.
		if _, version, _ := strings.Cut(path.Base(c.Image), ":"); version == "" || version == "latest" {
			denials = append(denials, pintle.Deny("image %q needs a tag other than latest", c.Image).Container(c.Name))
		}
	}
	return errors.Join(denials...)
}
