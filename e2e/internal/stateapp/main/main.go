// The main command runs one app of package stateapp.
package main

import (
	"os"

	"github.com/pintle-dev/pintle/e2e/internal/stateapp"
)

func main() { stateapp.New(os.Getenv("SCENARIO"), os.Getenv("NAMESPACE"), os.Getenv("WATCHED")).Main() }
