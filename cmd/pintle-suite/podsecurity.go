package main

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/podsecurity"
)

func podSecurity(app *pintle.App) func() error {
	var options podsecurity.Options
	options.AddFlags(app.Flags())
	return func() error { return podsecurity.Register(app, options) }
}
