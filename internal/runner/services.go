package runner

import (
	"context"
	"fmt"

	"github.com/pintle-dev/pintle/internal/decl"
)

// runServices starts the app's services. The leader's stop with ctx, the others with background.
func (in *Instance) runServices(ctx, background context.Context) error {
	for _, s := range in.App.Services {
		if s.Ready != nil && s.Where != decl.OnLeader {
			in.checks = append(in.checks, readyCheck{s.Name, func() error { return s.Ready(background) }})
		}
		until := background
		if s.Where == decl.OnLeader {
			until = ctx
		}
		in.group.Go(func() error {
			if err := s.Run(until); err != nil && until.Err() == nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			return nil
		})
	}
	return nil
}
