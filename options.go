package pintle

import "time"

// TimeoutOption is the option that [Timeout] returns.
type TimeoutOption struct{ limit time.Duration }

// Timeout bounds one run of a reconciler, a watch handler or a schedule: its context ends after that long.
func Timeout(limit time.Duration) TimeoutOption { return TimeoutOption{limit} }
