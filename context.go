package pintle

import (
	"context"
	"log/slog"

	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/internal/env"
)

// RESTConfig returns the caller's own copy of the configuration of the cluster that a handler
// runs against, for any other client. Given the handler's context, such a client refuses
// to write during a dry run, and after this replica has lost its leadership.
func RESTConfig(ctx context.Context) (*rest.Config, error) { return env.RESTConfig(ctx) }

// Logger returns the app's logger, given a handler's context.
func Logger(ctx context.Context) *slog.Logger { return env.Logger(ctx) }

// AppNamespace returns the namespace that the app is installed in, given a handler's context.
func AppNamespace(ctx context.Context) string {
	if e, err := env.From(ctx); err == nil {
		return e.Namespace
	}
	return ""
}
