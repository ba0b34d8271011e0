package main

import (
	"os"
	"runtime/debug"
)

// collectSooner halves the garbage that Go lets pile up. The suite mostly waits
// for the API server, so the collector's extra work costs it no time.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
