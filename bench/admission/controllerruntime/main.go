// Command controllerruntime serves the policy as a Kubebuilder project would: a manager with a typed
// defaulter and validator.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/pintle-dev/pintle/bench/admission/policy"
)

type pods struct{}

func (pods) Default(_ context.Context, pod *corev1.Pod) error {
	policy.Mutate(pod)
	return nil
}

func (pods) ValidateCreate(_ context.Context, pod *corev1.Pod) (admission.Warnings, error) {
	if objection := policy.Objection(pod); objection != "" {
		return nil, errors.New(objection)
	}
	return nil, nil
}

func (pods) ValidateUpdate(_ context.Context, _, _ *corev1.Pod) (admission.Warnings, error) {
	return nil, nil
}

func (pods) ValidateDelete(context.Context, *corev1.Pod) (admission.Warnings, error) { return nil, nil }

func main() {
	port := flag.Int("port", 9443, "where to listen on loopback")
	certs := flag.String("certs", "", "folder with tls.crt and tls.key")
	flag.Parse()
	ctrllog.SetLogger(logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	m, err := manager.New(config.GetConfigOrDie(), manager.Options{
		Metrics:       metrics.Options{BindAddress: "127.0.0.1:0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *port, CertDir: *certs}),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := builder.WebhookManagedBy(m, &corev1.Pod{}).WithDefaulter(pods{}).WithValidator(pods{}).Complete(); err != nil {
		log.Fatal(err)
	}
	if err := m.Start(signals.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
