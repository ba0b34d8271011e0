package main

import (
	"context"
	"flag"

	"github.com/pintle-dev/pintle/bench/cache"
	"github.com/pintle-dev/pintle/bench/harness"
)

func cacheBenchmark(flags *flag.FlagSet) measurement {
	var opts cache.Options
	flags.IntVar(&opts.Workloads, "workloads", 500, "different workloads")
	flags.IntVar(&opts.Replicas, "replicas", 20, "Pods, and custom resources, of each workload")
	flags.IntVar(&opts.Rounds, "rounds", 3, "rounds to measure")
	flags.IntVar(&opts.Updates, "updates", 10, "times to update every object of the updated fleet")
	flags.IntVar(&opts.UpdatedWorkloads, "updated-workloads", 50, "different workloads in the fleet that is updated")
	flags.StringVar(&opts.Only, "only", "", "measure only pods, or only the custom resource: sites")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return cache.Run(ctx, lab, opts)
	}
}
