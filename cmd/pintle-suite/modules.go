package main

import "github.com/pintle-dev/pintle"

// modules lists what --modules can choose. prepare adds a module's flags, and
// returns what registers the module once they are parsed.
var modules = []struct {
	name    string
	prepare func(*pintle.App) (register func() error)
}{
	{"podsecurity", podSecurity},
	{"certs", certificates},
	{"secrets", externalSecrets},
}
