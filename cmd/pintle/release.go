//go:build release

package main

import _ "embed"

// scripts/release writes this file into its own copy of the tree.
//
//go:embed source.zip
var embeddedSource []byte

func init() { sourceZip = embeddedSource }
