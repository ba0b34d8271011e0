package pintle

import "time"

// TimeoutOption is both a [ControllerOption] and a [ScheduleOption].
type TimeoutOption struct{ limit time.Duration }

// Timeout bounds one run of a reconciler, a watch handler or a schedule: its context ends after that long.
func Timeout(limit time.Duration) TimeoutOption { return TimeoutOption{limit} }

// ManagedFieldsOption is a [RuleOption], a [ControllerOption] and a [HandleOption].
type ManagedFieldsOption struct{ _ struct{} }

// WithManagedFields decodes metadata.managedFields, which is otherwise skipped for its size.
func WithManagedFields() ManagedFieldsOption { return ManagedFieldsOption{} }
