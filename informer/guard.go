package informer

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// panicError is a panic in a user's callback.
type panicError struct {
	what  string
	stack []byte
}

func (e *panicError) Error() string { return "panic: " + e.what }

// guard returns the panic of f, or nil. It names the type of the panic's value
// and not the value, which could be part of a Secret.
func guard(f func()) (err *panicError) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case runtime.Error:
			err = &panicError{value.Error(), debug.Stack()}
		default:
			err = &panicError{fmt.Sprintf("a value of type %T", value), debug.Stack()}
		}
	}()
	f()
	return nil
}
