package main

import (
	"context"
	"flag"

	"github.com/pintle-dev/pintle/bench/harness"
	"github.com/pintle-dev/pintle/bench/reconcile"
)

func reconcileBenchmark(flags *flag.FlagSet) measurement {
	rounds := flags.Int("rounds", 3, "rounds to measure")
	objects := flags.Int("objects", 2000, "custom resources in the fleet")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return reconcile.Measure(ctx, lab, *rounds, *objects)
	}
}
