package harness

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
)

// Metrics is one scrape, in Prometheus's text format.
type Metrics string

// Scrape reads the metrics of a contender that listens on address.
func Scrape(ctx context.Context, address string) (Metrics, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Metrics(text), err
}

// ScrapeAPIServer reads the metrics of the API server that client talks to.
func ScrapeAPIServer(ctx context.Context, client rest.Interface) (Metrics, error) {
	text, err := client.Get().AbsPath("/metrics").DoRaw(ctx)
	return Metrics(text), err
}

// Sum adds up the samples of a metric whose lines match every pattern.
func (m Metrics) Sum(metric string, patterns ...*regexp.Regexp) (total float64) {
	for line := range strings.Lines(string(m)) {
		named := strings.HasPrefix(line, metric+"{") || strings.HasPrefix(line, metric+" ")
		if named && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return !p.MatchString(line) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			total += value
		}
	}
	return total
}

var writing = regexp.MustCompile(`verb="(POST|PUT|PATCH|APPLY|DELETE)"`)

// Writes is an API server's count of the writes that match every pattern, refused ones included.
func (m Metrics) Writes(patterns ...*regexp.Regexp) float64 {
	return m.Sum("apiserver_request_total", append(patterns, writing)...)
}
