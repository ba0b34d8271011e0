// Command floor is the least that a net/http webhook can do: read the body and send a constant.
package main

import (
	"flag"
	"io"
	"log"
	"net/http"
	"path/filepath"
)

func main() {
	address := flag.String("address", "127.0.0.1:9443", "where to listen")
	certs := flag.String("certs", "", "folder with tls.crt and tls.key")
	flag.Parse()
	answer := []byte(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"constant","allowed":true}}`)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer)
	})
	log.Fatal(http.ListenAndServeTLS(*address, filepath.Join(*certs, "tls.crt"), filepath.Join(*certs, "tls.key"), handler))
}
