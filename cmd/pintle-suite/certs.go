package main

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs"
	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/dns01/cloudflare"
	"github.com/pintle-dev/pintle/modules/certs/dns01/rfc2136"
	"github.com/pintle-dev/pintle/modules/certs/dns01/route53"
	"github.com/pintle-dev/pintle/modules/certs/dns01/webhook"
)

func certificates(app *pintle.App) func() error {
	options := &certs.Options{Providers: []dns01.Provider{
		rfc2136.Provider(), route53.Provider(route53.Options{}), cloudflare.Provider(cloudflare.Options{}), webhook.Provider(),
	}}
	options.AddFlags(app.Flags())
	app.AddCommand(certs.Command(options))
	return func() error { return certs.Register(app, *options) }
}
