package main

import (
	"context"
	"flag"

	"github.com/pintle-dev/pintle/bench/harness"
	"github.com/pintle-dev/pintle/bench/secrets"
)

func secretsBenchmark(flags *flag.FlagSet) measurement {
	count := flags.Int("secrets", 1000, "ExternalSecrets, each with a Vault key of its own")
	rounds := flags.Int("rounds", 3, "rounds to measure")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return secrets.Measure(ctx, lab, *count, *rounds)
	}
}
