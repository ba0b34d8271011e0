package certs

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/pintle-dev/pintle/bench/harness"
)

var (
	notDryRun  = regexp.MustCompile(`dry_run=""`)
	ownKinds   = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"`)
	everything = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"|resource="(secrets|(local)?subjectaccessreviews)"`)
)

func (s *site) writes(ctx context.Context, of *regexp.Regexp) (float64, error) {
	metrics, err := harness.ScrapeAPIServer(ctx, s.client.RESTClient())
	return metrics.Writes(notDryRun, of), err
}

// settledWrites waits for a second in which there are none, so that stragglers are counted.
func (s *site) settledWrites(ctx context.Context, of *regexp.Regexp) (float64, error) {
	for last, deadline := -1.0, time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		now, err := s.writes(ctx, of)
		if err != nil || now == last {
			return now, err
		}
		last = now
	}
	return 0, errors.New("the writes do not stop")
}

// restart counts Secrets by their versions, since starting also writes that of the webhooks' own CA.
func (s *site) restart(ctx context.Context, count int) (float64, error) {
	s.process.Stop()
	stored, err := s.secrets(ctx)
	if err != nil {
		return 0, err
	}
	before, err := s.writes(ctx, ownKinds)
	if err == nil {
		err = s.start(ctx)
	}
	if err == nil {
		err = s.process.Await(ctx, patience, func() error { return s.reconciled(ctx, count) })
	}
	if err != nil {
		return 0, err
	}
	after, err := s.settledWrites(ctx, ownKinds)
	if err != nil {
		return 0, err
	}
	now, err := s.secrets(ctx)
	for name, secret := range now {
		if secret.ResourceVersion != stored[name].ResourceVersion {
			after++
		}
	}
	return after - before, err
}

func (s *site) reconciled(ctx context.Context, count int) error {
	time.Sleep(time.Second) // a scrape costs the process as much as many reconciles
	metrics, err := harness.Scrape(ctx, s.health)
	if runs := metrics.Sum("pintle_reconcile_runs_total", regexp.MustCompile(`"certs/certificates"`)); err == nil && int(runs) < count {
		return fmt.Errorf("%.0f of %d Certificates have been reconciled", runs, count)
	}
	return err
}
