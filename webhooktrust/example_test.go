package webhooktrust_test

import (
	"context"
	"log"
	"net"
	"net/http"
	"os/signal"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/webhooktrust"
)

// A webhook server behind the Service shop/hooks, whose webhook configurations
// are named hooks too.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	trust, err := webhooktrust.New(config, webhooktrust.Options{Namespace: "shop", Service: "hooks"})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", ":8443")
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux() // add the webhook's handlers
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := trust.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := trust.Serve(ctx, &http.Server{Handler: mux}, listener); err != nil {
		log.Print(err)
	}
}
