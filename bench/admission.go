package main

import (
	"context"
	"flag"
	"strings"

	"github.com/pintle-dev/pintle/bench/admission"
	"github.com/pintle-dev/pintle/bench/harness"
)

func admissionBenchmark(flags *flag.FlagSet) measurement {
	var opts admission.Options
	flags.IntVar(&opts.Rounds, "rounds", 5, "rounds to measure, after one to warm up")
	flags.IntVar(&opts.Requests, "requests", 4000, "requests for each contender, phase and round")
	flags.Func("only", "run only these of "+strings.Join(admission.Names(), ","), func(names string) error {
		opts.Only = strings.Split(names, ",")
		return nil
	})
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return admission.Run(ctx, lab, opts)
	}
}
