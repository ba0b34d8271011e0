package api

import (
	"cmp"
	_ "time/tzdata" // the app's image has no zone files

	"github.com/robfig/cron/v3"
)

// Schedule returns the times at which the window opens.
func (w RenewalWindow) Schedule() (cron.Schedule, error) {
	return cron.ParseStandard("CRON_TZ=" + cmp.Or(w.Timezone, "UTC") + " " + w.Cron)
}
