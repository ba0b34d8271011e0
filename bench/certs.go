package main

import (
	"context"
	"flag"

	"github.com/pintle-dev/pintle/bench/certs"
	"github.com/pintle-dev/pintle/bench/harness"
)

func certsBenchmark(flags *flag.FlagSet) measurement {
	var o certs.Options
	flags.IntVar(&o.Rounds, "rounds", 3, "rounds of one name, of apex plus wildcard, and of the smaller self-signed batch")
	flags.IntVar(&o.Names, "names", 100, "ACME certificates to ask for at once; 0 leaves that out")
	flags.IntVar(&o.Certificates, "certificates", 500, "self-signed certificates")
	flags.IntVar(&o.Many, "many", 5000, "self-signed certificates in the large run; 0 leaves it out")
	return func(ctx context.Context, lab *harness.Lab) (*harness.Report, error) {
		return certs.Measure(ctx, lab, o)
	}
}
