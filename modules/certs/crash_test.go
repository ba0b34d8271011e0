package certs_test

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// fuse lets a number of effects through and refuses all later ones, as if the process had died there.
type fuse struct{ left atomic.Int64 }

func (f *fuse) spend() error {
	if f.left.Add(-1) < 0 {
		return errors.New("killed")
	}
	return nil
}

func (f *fuse) blown() bool { return f.left.Load() < 0 }

var acmeEffect = regexp.MustCompile(`^/(order-plz|chalZ|finalize-order)`)

func TestKilledAtEachStepItEndsWithOneCertificateAndNoLeftover(t *testing.T) {
	t.Parallel()
	const lanes, plenty = 3, 1 << 30
	for _, kind := range []string{"dns01", "http01", "selfSigned"} {
		for lane := range lanes {
			t.Run(fmt.Sprint(kind, "-", lane), func(t *testing.T) {
				w := newWorld(t)
				var life fuse
				life.left.Store(plenty)
				w.beforeWrite = life.spend
				w.hook(func(bool, dns01.Record) error { return life.spend() })
				f := &front{}
				switch kind {
				case "dns01":
					f = w.acme("")
				case "http01":
					f = w.acme("{http01: {ingress: {}}}")
				default:
					w.apply("Issuer", "issuer", "spec: {selfSigned: {}}")
				}
				f.intercept = func(out http.ResponseWriter, r *http.Request) bool {
					return acmeEffect.MatchString(r.URL.Path) && life.spend() != nil && problem(out, 503, "serverInternal")
				}
				stop := w.start()
				w.says("Issuer", "issuer", api.Ready, "True")
				for step, killed := lane+1, true; killed; step += lanes {
					name, finalized := fmt.Sprint("step", step), f.finalized.Load()
					host := w.text("%s.$ZONE", name)
					w.publishAs(host, nil)
					life.left.Store(int64(step))
					w.certify(name, "dnsNames: [%s]", host)
					w.eventually("it is killed or done", func() bool {
						c := must(fetch[api.Certificate](w, "Certificate", name))
						return life.blown() || c.Status.Revision == 1 && len(all[struct{}](w, "Challenge")) == 0
					})
					if killed = life.blown(); killed {
						stop()
						life.left.Store(plenty)
						stop = w.start()
					} else if life.left.Store(plenty); step < 4 {
						t.Fatalf("an issuance took fewer than %d steps", step)
					}
					w.ready(name, 1)
					w.tidy()
					w.none("Ingress")
					if left, n := w.txt("_acme-challenge."+host), f.finalized.Load()-finalized; len(left) > 0 || kind != "selfSigned" && n != 1 {
						t.Errorf("killed after step %d: %d certificates were issued, and the records %q are left", step, n, left)
					}
				}
			})
		}
	}
}

func TestAProcessKilledJustAfterFinalizeDownloadsTheCertificate_C6(t *testing.T) {
	w := newWorld(t)
	f := w.acme("")
	cmd := w.process("run", "--certs-disable-admission", "--app-namespace="+w.ns, "--health-address=127.0.0.1:0", "--lease-duration=60s",
		"--certs-dns01-nameservers="+w.knot.Address, "--certs-dns01-recursive-only")
	var process atomic.Pointer[exec.Cmd]
	kill := sync.OnceFunc(func() { _ = process.Load().Process.Kill(); _ = process.Load().Wait() })
	f.rewrite = func(path string, body []byte) []byte {
		if strings.HasPrefix(path, "/finalize-order/") && f.finalized.Load() == 1 {
			kill()
		}
		return body
	}
	check(t, cmd.Start())
	process.Store(cmd)
	defer kill()
	w.certify("web", "dnsNames: [$ZONE]")
	w.eventually("the order is finalized", func() bool { return f.finalized.Load() == 1 })
	kill()
	w.remove("Lease", w.ns+"-leader")
	w.start()
	w.ready("web", 1)
	w.tidy()
	f.placed(w, 1, 1)
}
