package runner

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/pintle-dev/pintle/internal/admission"
)

// serveWebhooks serves until ctx ends. The channel is closed once the last review is answered.
func (in *Instance) serveWebhooks(ctx context.Context) (<-chan struct{}, error) {
	drained := make(chan struct{})
	if len(in.App.Rules) == 0 {
		close(drained)
		return drained, nil
	}
	certificate, err := in.certificate()
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("tcp", cmp.Or(in.config.WebhookAddress, DefaultWebhookAddress))
	}
	if err != nil {
		close(drained)
		return drained, fmt.Errorf("serving webhooks: %w", err)
	}
	in.WebhookAddr = listener.Addr()

	// The API server calls a Service over HTTP/1.1, and drops idle connections after 90 s: ours must last longer.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	server := &http.Server{
		Handler:   admission.NewHandler(in.Engine, in.config.Limits),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		Protocols: &protocols, ReadTimeout: 35 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(in.Env.Log.Handler(), slog.LevelWarn),
	}
	in.group.Go(func() error { return unlessClosed(server.ServeTLS(listener, "", "")) })
	context.AfterFunc(ctx, func() {
		defer close(drained)
		finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), in.App.AdmissionTimeout)
		defer cancel()
		if server.Shutdown(finish) != nil {
			_ = server.Close()
		}
	})
	return drained, nil
}

func (in *Instance) certificate() (tls.Certificate, error) {
	if in.config.CertFile != "" || in.config.KeyFile != "" {
		return tls.LoadX509KeyPair(in.config.CertFile, in.config.KeyFile)
	}
	var ips []net.IP
	var names []string
	for _, host := range in.config.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			ips = append(ips, ip)
		} else {
			names = append(names, host)
		}
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(in.App.Name+"."+in.Install.Namespace+".svc", ips, names)
	if err != nil {
		return tls.Certificate{}, err
	}
	in.CABundle = chain
	return tls.X509KeyPair(chain, key)
}
