package main

import (
	"context"
	"flag"

	"github.com/pintle-dev/pintle/bench/admission"
	"github.com/pintle-dev/pintle/bench/harness"
	"github.com/pintle-dev/pintle/bench/policies"
)

func exemptionsBenchmark(flags *flag.FlagSet) measurement {
	var opts admission.Options
	flags.IntVar(&opts.Rounds, "rounds", 9, "rounds to measure, after one to warm up")
	flags.IntVar(&opts.Requests, "requests", 10000, "requests for each server and round")
	many := flags.Int("exemptions", 1000, "exemptions to load")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return admission.Exemptions(ctx, lab, opts, *many)
	}
}

func checkBenchmark(flags *flag.FlagSet) measurement {
	rounds := flags.Int("rounds", 3, "rounds to measure")
	objects := flags.Int("objects", 10000, "objects in each input")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return policies.Check(ctx, lab, *rounds, *objects)
	}
}

func scanBenchmark(flags *flag.FlagSet) measurement {
	pods := flags.Int("pods", 20000, "Pods in the cluster")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return policies.Scan(ctx, lab, *pods)
	}
}
