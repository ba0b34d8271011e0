// Command pintle-suite is an ordinary Pintle app made of the ready modules.
package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pintle-dev/pintle"
)

func main() {
	collectSooner()
	newApp().Main()
}

func newApp() *pintle.App {
	app := pintle.New("pintle-suite", pintle.LiveModes())
	var names []string
	register := map[string]func() error{}
	for _, m := range modules {
		names = append(names, m.name)
		register[m.name] = m.prepare(app)
	}
	chosen := app.Flags().StringSlice("modules", names, "the modules to run")
	app.Setup(func() error {
		if len(*chosen) == 0 {
			return fmt.Errorf("--modules is empty: choose from %s", strings.Join(names, ", "))
		}
		for _, name := range *chosen {
			if register[name] == nil {
				return fmt.Errorf("--modules: there is no module %q: choose from %s", name, strings.Join(names, ", "))
			}
		}
		for _, name := range names {
			if slices.Contains(*chosen, name) {
				if err := register[name](); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return app
}
