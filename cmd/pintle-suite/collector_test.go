package main

import (
	"runtime/debug"
	"testing"
)

func TestTheSuiteCollectsSoonerUnlessGOGCIsSet(t *testing.T) {
	const untouched = 200
	defer debug.SetGCPercent(debug.SetGCPercent(untouched))
	for variable, want := range map[string]int{"": 50, "200": untouched} {
		t.Setenv("GOGC", variable)
		collectSooner()
		if got := debug.SetGCPercent(untouched); got != want {
			t.Errorf("GOGC=%q: the collector's percentage is %d, want %d", variable, got, want)
		}
	}
}
