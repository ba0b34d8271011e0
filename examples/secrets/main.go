// Command secrets syncs a Secret and a ConfigMap from the fake provider, and generates a password.
//
//	go run ./examples/secrets dev --apply examples/secrets/samples
package main

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
	"github.com/pintle-dev/pintle/modules/secrets/provider/fake"
)

func main() { newApp().Main() }

func newApp() *pintle.App {
	app := pintle.New("secrets-example")
	options := secrets.Options{Providers: []provider.Provider{fake.New()}} // a provider of your own goes here too
	app.AddCommand(secrets.Command(func() (secrets.Options, error) { return options, nil }))
	app.Setup(func() error { return secrets.Register(app, options) })
	return app
}
