package controller

import (
	"errors"
	"fmt"

	"github.com/pintle-dev/pintle"
)

// orNil turns "not found" into nil.
func orNil[T any](object *T, err error) (*T, error) {
	if errors.Is(err, pintle.ErrNotFound) {
		return nil, nil
	}
	return object, err
}

// unmet is something that a user has to provide. It is shown in status, and
// is not retried: the run has read it, and so is repeated when it changes.
type unmet struct{ message string }

func (u *unmet) Error() string { return u.message }

func lacking(format string, args ...any) error { return &unmet{fmt.Sprintf(format, args...)} }

func isUnmet(err error) bool {
	_, ok := errors.AsType[*unmet](err)
	return ok
}

// retryable returns err unless it is unmet.
func retryable(err error) error {
	if isUnmet(err) {
		return nil
	}
	return err
}

// refusal ends a request or an order for good.
type refusal struct{ message string }

func (r *refusal) Error() string { return r.message }

func refuse(format string, args ...any) error { return &refusal{fmt.Sprintf(format, args...)} }

func isRefusal(err error) bool {
	_, ok := errors.AsType[*refusal](err)
	return ok
}
