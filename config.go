package pintle

import (
	"context"
	"log/slog"

	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/internal/admission"
	"github.com/pintle-dev/pintle/internal/runner"
)

// Config is what [App.Run] takes in place of the flags of the run command.
type Config struct {
	// RESTConfig names the cluster. When it is nil, the Pod's own is used.
	RESTConfig *rest.Config
	// Namespace is the app's own, when it is not the declared one.
	Namespace string
	// IgnoreNamespaces adds to the declared list.
	IgnoreNamespaces []string
	// WebhookAddress is where reviews are served. The default is ":9443".
	WebhookAddress string
	// HealthAddress is where /healthz, /readyz and /metrics are served. The default is ":8080".
	HealthAddress string
	// CertFile and KeyFile supply the serving certificate.
	CertFile, KeyFile string
	// Logger defaults to JSON lines on standard error.
	Logger *slog.Logger
	// MaxReviewBytes is the largest review that is read. The default is 16 MiB.
	MaxReviewBytes int64
	// MaxBytesInFlight bounds the large reviews that are held at once. The default is 32 MiB.
	MaxBytesInFlight int64
	// VerifyPatches applies each patch, and compares the result, before it is sent.
	VerifyPatches bool
}

// Run serves the app until ctx ends, and then stops it in good order. It
// reports every mistake in the declarations before it does anything else.
func (a *App) Run(ctx context.Context, config Config) error {
	return runner.Run(ctx, a.declared(), runner.Config{
		REST: config.RESTConfig, Namespace: config.Namespace, Ignored: config.IgnoreNamespaces,
		WebhookAddress: config.WebhookAddress, HealthAddress: config.HealthAddress,
		CertFile: config.CertFile, KeyFile: config.KeyFile, Log: config.Logger,
		Limits:    admission.Limits{MaxReviewBytes: config.MaxReviewBytes, MaxBytesInFlight: config.MaxBytesInFlight},
		Admission: admission.Options{Verify: config.VerifyPatches},
	})
}
