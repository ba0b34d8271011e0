package harness

import (
	"errors"
	"io"
	"math"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestRoundsAlternate(t *testing.T) {
	step := 0
	got, err := Rounds(3, []string{"a", "b"}, func(string, int) (int, error) { step++; return step, nil })
	if diff := cmp.Diff([][]int{{1, 4, 5}, {2, 3, 6}}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestReportGivesTheMedianRatioAndItsRange(t *testing.T) {
	var r Report
	r.Table("cost", "cpu_us", "rss_mb").Row("ours", 1234.5, math.NaN())
	r.Figure("ratio", "theirs over ours", Series{10, 90, 40}.Over(Series{3, 10, 10})...)
	var out strings.Builder
	if err := r.WriteJSON(&out); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(`{"cost":{"ours":{"cpu_us":1234,"rss_mb":null}},"ratio":4,"ratio_range":[3.33,9]}`+"\n", out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestProcessesAreMeasuredAndAnEarlyExitShowsTheLog(t *testing.T) {
	t.Chdir("..")
	lab, err := Open(io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	busy, err := lab.Start("busy", exec.Command("sh", "-c", "echo started; while :; do :; done"))
	if err != nil {
		t.Fatal(err)
	}
	notYet := errors.New("not yet")
	err = busy.Await(t.Context(), time.Minute, func() error {
		if u, err := busy.Usage(); err != nil || u.CPU < 50*time.Millisecond || u.PeakRSS == 0 {
			return errors.Join(notYet, err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	busy.Kill()
	if err := busy.Await(t.Context(), time.Minute, func() error { return notYet }); err == nil || !strings.Contains(err.Error(), "started") {
		t.Errorf("got %v, want the log", err)
	}
}
