// Package workload holds the objects that the benchmarks work on.
package workload

import _ "embed" // for the files below

// Pod is the manifest of a typical Pod, with an init container and a sidecar.
//
//go:embed pod.yaml
var Pod []byte

// Review is the AdmissionReview that a kube-apiserver sent when that Pod was created.
//
//go:embed review.json
var Review []byte
