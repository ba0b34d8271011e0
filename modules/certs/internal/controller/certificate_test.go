package controller

import (
	"testing"
	"time"
)

func TestATimeThatPassesDuringASlowRunStillWakes(t *testing.T) {
	began := time.Now()
	now := began.Add(time.Minute)
	for name, c := range map[string]struct {
		at   time.Time
		want time.Duration // zero for no run
	}{
		"never":          {time.Time{}, 0},
		"before the run": {began.Add(-2 * time.Second), 0},
		"during the run": {began.Add(time.Second), 250 * time.Millisecond},
		"after the run":  {now.Add(time.Hour), time.Hour},
	} {
		if wait, ok := waitFor(c.at, began, now); ok != (c.want > 0) || ok && wait != c.want {
			t.Errorf("%s: got %v and %t, want %v", name, wait, ok, c.want)
		}
	}
}
