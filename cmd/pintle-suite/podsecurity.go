package main

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/podsecurity"
)

func podSecurity(app *pintle.App) func() error {
	var options podsecurity.Options
	flags := app.Flags()
	flags.StringVar((*string)(&options.Level), "pod-security-level", string(podsecurity.Baseline), "privileged, baseline or restricted, for namespaces with no level label")
	flags.StringVar(&options.Version, "pod-security-version", "latest", "the version of the Pod Security Standards, such as v1.34")
	flags.BoolVar(&options.Defaults, "pod-security-defaults", false, "at the restricted level, fill in the safe value of each field that a Pod leaves unset")
	return func() error { return podsecurity.Register(app, options) }
}
