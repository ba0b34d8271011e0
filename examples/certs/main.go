// Command certs is an app with the certificates module and one DNS provider.
//
// To see it get a wildcard certificate for manifests.yaml from a real ACME server, all on this machine:
//
//	go run ./e2e/certsdemo
package main

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs"
	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/dns01/rfc2136"
)

func main() {
	app := pintle.New("certs-example")
	options := &certs.Options{Providers: []dns01.Provider{rfc2136.New(rfc2136.Options{})}}
	options.AddFlags(app.Flags())
	app.AddCommand(certs.Command(options))
	app.Setup(func() error { return certs.Register(app, *options) })
	app.Main()
}
