package schedule

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/pintle-dev/pintle/internal/kube"
)

type panicError struct{ text string }

func (p *panicError) Error() string { return p.text }

// call tells done how f ended, also when it panics or ends its goroutine.
func call(ctx context.Context, secrets *kube.Secrets, f func(context.Context) error, done func(error)) {
	var err error = &panicError{"the function called runtime.Goexit"}
	defer func() {
		if v := recover(); v != nil {
			err = &panicError{secrets.Hide(fmt.Sprintf("panic: %v\n%s", v, debug.Stack()))}
		} else if err != nil {
			if text := secrets.Hide(err.Error()); text != err.Error() {
				err = errors.New(text)
			}
		}
		done(err)
	}()
	err = f(kube.NoteSecrets(ctx, secrets))
}
