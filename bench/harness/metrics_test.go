package harness

import (
	"regexp"
	"testing"
)

func TestSamplesAreSummedByNameAndLabels(t *testing.T) {
	const m = Metrics(`# HELP apiserver_request_total 9
apiserver_request_total{code="201",resource="secrets",verb="POST"} 3
apiserver_request_total{code="409",resource="secrets",verb="PUT"} 2e+01
apiserver_request_total{code="200",resource="secrets",verb="GET"} 100
apiserver_request_total{code="201",resource="pods",verb="POST"} 1000
cpu 1.5
cpu_other 7
`)
	if got := m.Writes(regexp.MustCompile(`resource="secrets"`)); got != 23 {
		t.Errorf("writes: got %v", got)
	}
	if got := m.Sum("cpu"); got != 1.5 {
		t.Errorf("a metric without labels: got %v", got)
	}
}
