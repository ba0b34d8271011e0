// The app command is what the overload tests load.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
)

type request = pintle.Request[corev1.ConfigMap]

func main() {
	app := pintle.New("overload")
	pintle.When[corev1.ConfigMap](app.Capability("c", pintle.Namespaces("default"))).On(pintle.Create, pintle.Update).
		Mutate("note-growth", func(_ context.Context, r *request) error {
			if old := r.Old(); old != nil && len(old.Data) <= len(r.Object.Data) {
				r.SetLabel("kept", "all")
			}
			return nil
		}).
		Validate("not-bad", func(_ context.Context, r *request) error {
			if r.HasLabel("slow") && spin() == 0 || r.HasLabel("bad") {
				return pintle.Deny("it is bad")
			}
			return nil
		})
	app.Main()
}

// spin takes some tens of milliseconds of CPU, heeds no deadline, and never returns zero.
func spin() uint64 {
	x := uint64(1)
	for range 15_000_000 {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}
