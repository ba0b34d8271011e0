package certs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sum adds up the samples of a metric whose lines match every pattern.
func sum(text []byte, metric string, patterns ...*regexp.Regexp) (total float64) {
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, metric+"{") && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return !p.MatchString(line) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			total += value
		}
	}
	return total
}

var (
	writing    = regexp.MustCompile(`dry_run="".*verb="(POST|PUT|PATCH|APPLY|DELETE)"`)
	ownKinds   = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"`)
	everything = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"|resource="(secrets|(local)?subjectaccessreviews)"`)
)

func (s *site) writes(ctx context.Context, of *regexp.Regexp) (float64, error) {
	text, err := s.client.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	return sum(text, "apiserver_request_total", writing, of), err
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
		err = s.process.Await(ctx, patience, func() error { return s.reconciled(count) })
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

func (s *site) reconciled(count int) error {
	time.Sleep(time.Second) // a scrape costs the process as much as many reconciles
	response, err := http.Get("http://" + s.health + "/metrics")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if runs := sum(text, "pintle_reconcile_runs_total", regexp.MustCompile(`"certs/certificates"`)); err == nil && int(runs) < count {
		return fmt.Errorf("%.0f of %d Certificates have been reconciled", runs, count)
	}
	return err
}
