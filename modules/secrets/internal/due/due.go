// Package due says when a periodic refresh is next to happen.
package due

import (
	"errors"
	"hash/crc32"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// After returns the time of the refresh that follows one at last. Each seed comes up to a
// tenth of the interval early, so that objects made together drift apart; "" is on time.
func After(last time.Time, interval time.Duration, seed string) time.Time {
	early := interval / 10 / 1024 * time.Duration(crc32.ChecksumIEEE([]byte(seed))%1024)
	return last.Add(max(interval-early, time.Second))
}

func parse(schedule string) (cron.Schedule, error) {
	if strings.Contains(schedule, "TZ=") || strings.HasPrefix(schedule, "@every") {
		return nil, errors.New("must be five cron fields in UTC, or a shorthand such as @daily")
	}
	return cron.ParseStandard(schedule)
}

// CheckSchedule checks the schedule of a sync window.
func CheckSchedule(schedule string) error {
	_, err := parse(schedule)
	return err
}

// Blocked reports whether windows forbid a refresh now, and if so when to ask again.
func Blocked(w *api.SyncWindows, now time.Time) (again time.Time, blocked bool) {
	if w == nil || len(w.Windows) == 0 {
		return now, false
	}
	again = now.Add(24 * time.Hour)
	inside := false
	for _, window := range w.Windows {
		schedule, err := parse(window.Schedule)
		if err != nil {
			continue
		}
		length := window.Duration.Value()
		edge := schedule.Next(now.UTC().Add(-length))
		if edge.IsZero() {
			continue
		}
		if !edge.After(now) {
			inside, edge = true, edge.Add(length)
		}
		if edge.Before(again) {
			again = edge
		}
	}
	return again, inside == (w.Kind == "deny")
}
