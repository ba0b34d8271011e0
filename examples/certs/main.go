// Command certs gets a wildcard certificate from a real ACME server, all on this machine:
//
//	go run ./examples/certs
//
// It starts a control plane, Pebble and Knot, applies manifests.yaml, and prints what was issued.
// Knot must be installed; its package is called knot.
package main

import (
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/internal/acmelab"
	"github.com/pintle-dev/pintle/internal/cluster"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/dev"
	"github.com/pintle-dev/pintle/internal/objfile"
	"github.com/pintle-dev/pintle/internal/runner"
	"github.com/pintle-dev/pintle/modules/certs"
	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/dns01/rfc2136"
)

//go:embed manifests.yaml
var manifests string

// newApp is all that an app of your own needs. The rest of this file stands in for a cluster, a CA and a DNS service.
func newApp(knot *acmelab.Knot) (*pintle.App, error) {
	app := pintle.New("certs-example")
	return app, certs.Register(app, certs.Options{
		Providers: []dns01.Provider{rfc2136.Provider()},
		DNS01:     certs.DNS01Options{Nameservers: []string{knot.Address}, AuthoritativePort: knot.Port},
	})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, os.Stderr)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "certs:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out, progress io.Writer) error {
	fmt.Fprintln(progress, "Starting Knot, Pebble and a control plane")
	knot, err := acmelab.StartKnot(ctx, "127.0.0.1", 0)
	if err != nil {
		return err
	}
	defer knot.Stop()
	pebble, err := acmelab.StartPebble(ctx, acmelab.PebbleOptions{DNS: knot.Address})
	if err != nil {
		return err
	}
	defer pebble.Stop()
	local, err := cluster.Start(ctx, cluster.Options{Progress: progress})
	if err != nil {
		return err
	}
	defer func() { _ = local.Stop() }()
	app, err := newApp(knot)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(progress, &slog.HandlerOptions{Level: slog.LevelWarn}))
	session, err := dev.Start(ctx, (*decl.Ref)(app).App(), dev.Options{Admin: local.Config, Runner: runner.Config{Log: log}})
	if err != nil {
		return err
	}
	defer func() { _ = session.Stop() }()

	fmt.Fprintln(progress, "Applying manifests.yaml")
	filled := strings.NewReplacer("$DIRECTORY", pebble.Directory, "$CA_BUNDLE", base64.StdEncoding.EncodeToString(pebble.CABundle),
		"$NAMESERVER", knot.Address, "$TSIG_KEY", knot.Secret).Replace(manifests)
	applier, err := dev.NewApplier(local.Config)
	if err != nil {
		return err
	}
	for document, err := range objfile.Parse("manifests.yaml", []byte(filled)) {
		if err == nil {
			_, err = applier.Apply(ctx, document.JSON)
		}
		if err != nil {
			return err
		}
	}
	client, err := kubernetes.NewForConfig(local.Config)
	if err != nil {
		return err
	}
	return show(ctx, out, client)
}

func show(ctx context.Context, out io.Writer, client kubernetes.Interface) error {
	var pair tls.Certificate
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		secret, err := client.CoreV1().Secrets("default").Get(ctx, "shop-tls", metav1.GetOptions{})
		if err != nil {
			return false, nil
		}
		pair, err = tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		return true, err
	})
	if err != nil {
		return fmt.Errorf("waiting for Secret default/shop-tls: %w", err)
	}
	_, err = fmt.Fprintf(out, "Secret default/shop-tls\n  Names:     %s\n  Issued by: %s\n  Expires:   %s\n",
		strings.Join(pair.Leaf.DNSNames, ", "), pair.Leaf.Issuer.CommonName, pair.Leaf.NotAfter.Format(time.DateOnly))
	return err
}
