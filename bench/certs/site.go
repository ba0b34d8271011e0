package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pintle-dev/pintle/bench/harness"
	"github.com/pintle-dev/pintle/internal/cluster"
)

const (
	secrets      = "/api/v1/namespaces/default/secrets"
	issuers      = "/apis/cert-manager.io/v1/namespaces/default/issuers"
	certificates = "/apis/cert-manager.io/v1/namespaces/default/certificates"
	challenges   = "/apis/acme.cert-manager.io/v1/namespaces/default/challenges"
	patience     = 15 * time.Minute
)

// site is a control plane, and the suite with its webhooks installed.
type site struct {
	*measurer
	cluster *cluster.Cluster
	client  *kubernetes.Clientset
	process *harness.Process
	flags   []string
	health  string
}

func (m *measurer) newSite(ctx context.Context, flags ...string) (s *site, err error) {
	s = &site{measurer: m, flags: flags}
	if s.cluster, err = m.lab.Cluster(ctx, cluster.Options{NoControllers: true}); err != nil {
		return nil, err
	}
	if s.client, err = kubernetes.NewForConfig(s.cluster.Config); err != nil {
		return nil, err
	}
	return s, s.start(ctx)
}

func (s *site) close() {
	s.process.Stop()
	_ = s.cluster.Stop()
}

func (s *site) start(ctx context.Context) (err error) {
	if s.health, err = harness.FreeAddress(); err != nil {
		return err
	}
	args := append([]string{"dev", "--modules=certs", "--kubeconfig=" + s.cluster.Kubeconfig, "--health-address=" + s.health, "--log-level=warn"}, s.flags...)
	if s.process, err = s.lab.Start("pintle-suite", exec.Command(s.program, args...)); err != nil {
		return err
	}
	return s.process.Await(ctx, 2*time.Minute, func() error {
		err := s.client.RESTClient().Post().AbsPath(issuers).Param("dryRun", "All").
			Body([]byte(`{"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "probe"}, "spec": {}}`)).Do(ctx).Error()
		if err == nil || !strings.Contains(err.Error(), "set one of") {
			return errors.Join(errors.New("the webhooks are not called yet"), err)
		}
		return nil
	})
}

func (s *site) create(ctx context.Context, path, body string) error {
	return s.client.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(body)).Do(ctx).Error()
}

// watchReady returns a function that waits until each of the named objects is Ready.
func (s *site) watchReady(ctx context.Context, path string, names ...string) (wait func() error, err error) {
	stream, err := s.client.RESTClient().Get().AbsPath(path).Param("watch", "true").Param("timeoutSeconds", fmt.Sprint(patience.Seconds())).Stream(ctx)
	left := map[string]bool{}
	for _, name := range names {
		left[name] = true
	}
	return func() error {
		defer stream.Close()
		for decoder := json.NewDecoder(stream); len(left) > 0; {
			var event struct {
				Object struct {
					Metadata struct{ Name string }
					Status   struct{ Conditions []metav1.Condition }
				}
			}
			if err := decoder.Decode(&event); err != nil {
				return s.process.Blame(fmt.Errorf("%d objects are not Ready: %w", len(left), err))
			}
			if slices.ContainsFunc(event.Object.Status.Conditions, func(c metav1.Condition) bool { return c.Type == "Ready" && c.Status == "True" }) {
				delete(left, event.Object.Metadata.Name)
			}
		}
		return nil
	}, err
}

func (s *site) issuer(ctx context.Context, spec string) error {
	wait, err := s.watchReady(ctx, issuers, "issuer")
	if err == nil {
		err = s.create(ctx, issuers, `{"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "issuer"}, "spec": `+spec+`}`)
	}
	if err != nil {
		return err
	}
	return wait()
}

// issue creates a Certificate for each list of names, named after the first.
func (s *site) issue(ctx context.Context, batch [][]string) (r result, err error) {
	var names []string
	for _, hosts := range batch {
		names = append(names, hosts[0])
	}
	before, err := s.writes(ctx, everything)
	if err != nil {
		return r, err
	}
	idle, err := s.process.Usage()
	if err != nil {
		return r, err
	}
	group, running := errgroup.WithContext(ctx)
	wait, err := s.watchReady(running, certificates, names...)
	if err != nil {
		return r, err
	}
	began := time.Now()
	group.SetLimit(1 + 8)
	group.Go(wait)
	for _, hosts := range batch {
		group.Go(func() error {
			return s.create(running, certificates, fmt.Sprintf(`{"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": %[1]q},
				"spec": {"secretName": %[1]q, "dnsNames": ["%[2]s"], "privateKey": {"algorithm": "ECDSA"}, "issuerRef": {"name": "issuer"}}}`, hosts[0], strings.Join(hosts, `", "`)))
		})
	}
	if err := group.Wait(); err != nil {
		return r, err
	}
	r.elapsed = time.Since(began)
	after, err := s.settledWrites(ctx, everything)
	if err != nil {
		return r, err
	}
	r.writes = (after - before - float64(len(batch))) / float64(len(batch))
	if r.usage, err = s.process.Usage(); err != nil {
		return r, err
	}
	r.usage.CPU -= idle.CPU
	return r, s.verify(ctx, batch)
}

func (s *site) secrets(ctx context.Context) (map[string]corev1.Secret, error) {
	list, err := s.client.CoreV1().Secrets("default").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byName := map[string]corev1.Secret{}
	for _, secret := range list.Items {
		byName[secret.Name] = secret
	}
	return byName, nil
}

func (s *site) verify(ctx context.Context, batch [][]string) error {
	stored, err := s.secrets(ctx)
	if err != nil {
		return err
	}
	for _, hosts := range batch {
		data := stored[hosts[0]].Data
		pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
		if err != nil || !slices.Equal(slices.Sorted(slices.Values(pair.Leaf.DNSNames)), slices.Sorted(slices.Values(hosts))) {
			return errors.Join(fmt.Errorf("the Secret %s does not hold a key and its certificate for %q", hosts[0], hosts), err)
		}
	}
	return s.process.Await(ctx, time.Minute, func() error {
		list, err := s.client.RESTClient().Get().AbsPath(challenges).DoRaw(ctx)
		if err == nil && !bytes.Contains(list, []byte(`"items":[]`)) {
			return errors.New("a Challenge is left")
		}
		return err
	})
}

// sum adds up the samples of a metric whose lines match every pattern.
func sum(text []byte, metric string, patterns ...*regexp.Regexp) (total float64) {
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, metric+"{") && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return !p.MatchString(line) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			total += value
		}
	}
	return total
}

var (
	writing    = regexp.MustCompile(`dry_run="".*verb="(POST|PUT|PATCH|APPLY|DELETE)"`)
	ownKinds   = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"`)
	everything = regexp.MustCompile(`group="(acme\.)?cert-manager\.io"|resource="(secrets|localsubjectaccessreviews)"`)
)

func (s *site) writes(ctx context.Context, of *regexp.Regexp) (float64, error) {
	text, err := s.client.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	return sum(text, "apiserver_request_total", writing, of), err
}

// settledWrites waits for a second in which there are none, so that stragglers are counted.
func (s *site) settledWrites(ctx context.Context, of *regexp.Regexp) (float64, error) {
	for last, deadline := -1.0, time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		now, err := s.writes(ctx, of)
		if err != nil || now == last {
			return now, err
		}
		last = now
	}
	return 0, errors.New("the writes do not stop")
}

// restart counts Secrets by their versions, since starting also writes that of the webhooks' own CA.
func (s *site) restart(ctx context.Context, count int) (float64, error) {
	s.process.Stop()
	stored, err := s.secrets(ctx)
	if err != nil {
		return 0, err
	}
	before, err := s.writes(ctx, ownKinds)
	if err == nil {
		err = s.start(ctx)
	}
	if err == nil {
		err = s.process.Await(ctx, patience, func() error { return s.reconciled(count) })
	}
	if err != nil {
		return 0, err
	}
	after, err := s.settledWrites(ctx, ownKinds)
	if err != nil {
		return 0, err
	}
	now, err := s.secrets(ctx)
	for name, secret := range now {
		if secret.ResourceVersion != stored[name].ResourceVersion {
			after++
		}
	}
	return after - before, err
}

func (s *site) reconciled(count int) error {
	time.Sleep(time.Second) // a scrape costs the process as much as many reconciles
	response, err := http.Get("http://" + s.health + "/metrics")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if runs := sum(text, "pintle_reconcile_runs_total", regexp.MustCompile(`"certs/certificates"`)); err == nil && int(runs) < count {
		return fmt.Errorf("%.0f of %d Certificates have been reconciled", runs, count)
	}
	return err
}
