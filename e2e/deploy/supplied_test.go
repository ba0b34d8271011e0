package deploy

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const suppliedService = "supplied.supplied-system.svc"

// issue makes a CA and one certificate from it, and returns their folder, which is laid out as a TLS Secret.
func issue(t *testing.T, name string, usage x509.ExtKeyUsage) (dir string) {
	caKey, key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	ca := must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "the CA of " + name}, caKey))(t)
	leaf := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: ca.NotBefore, NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}, ca, key.Public(), caKey))(t)
	dir = t.TempDir()
	for file, content := range map[string][]byte{
		"ca.crt":  must(certutil.EncodeCertificates(ca))(t),
		"tls.crt": pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: leaf}),
		"tls.key": must(keyutil.MarshalPrivateKeyToPEM(key))(t),
	} {
		check(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
	}
	return dir
}

// presentCertificate returns the flag that makes the API server show the certificate in dir to suppliedService.
func presentCertificate(t *testing.T, dir string) string {
	kubeconfig, admission := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "admission.yaml")
	check(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, "apiVersion: v1\nkind: Config\nusers: [{name: %q, user: {client-certificate: %q, client-key: %q}}]",
		suppliedService+":8443", filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")), 0o600))
	check(t, os.WriteFile(admission, fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- {name: MutatingAdmissionWebhook, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: %[1]q}}
- {name: ValidatingAdmissionWebhook, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: %[1]q}}`, kubeconfig), 0o600))
	return "--admission-control-config-file=" + admission
}

// mountSecrets stands in for a Pod's Secret volumes: it writes their items to the Pod's
// folder, and points the arguments that name a path under a mount there.
func (a *app) mountSecrets(pod *corev1.Pod, cmd *exec.Cmd) {
	for _, volume := range pod.Spec.Volumes {
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			if volume.Secret == nil || mount.Name != volume.Name {
				continue
			}
			secret, err := a.client.CoreV1().Secrets(pod.Namespace).Get(context.Background(), volume.Secret.SecretName, metav1.GetOptions{})
			for _, item := range volume.Secret.Items {
				if err == nil {
					err = os.WriteFile(filepath.Join(cmd.Dir, item.Path), secret.Data[item.Key], 0o600)
				}
			}
			if err != nil {
				a.t.Errorf("mounting %s: %v", volume.Name, err)
			}
			for i, arg := range cmd.Args {
				cmd.Args[i] = strings.Replace(arg, "="+mount.MountPath+"/", "="+cmd.Dir+"/", 1)
			}
		}
	}
}

func testSuppliedCertificates(t *testing.T, a *app) {
	serving := issue(t, suppliedService, x509.ExtKeyUsageServerAuth)
	a.kubectl("create", "namespace", a.namespace)
	a.kubectl("-n", a.namespace, "create", "secret", "generic", "serving", "--from-file="+serving)
	a.kubectl("-n", a.namespace, "create", "secret", "generic", "callers", "--from-file="+filepath.Join(a.apiServerCertificate, "ca.crt"))
	a.run(deployArgs("--parts=mutate,validate,task", "--split", "--note=mine", "--tls-secret=serving", "--client-ca-secret=callers", "--client-name=kube-apiserver")...)
	check(t, a.guards("mine"))

	ca := must(os.ReadFile(filepath.Join(serving, "ca.crt")))(t)
	live := must(a.client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), a.name, metav1.GetOptions{}))(t)
	equal(t, "the caBundle", string(bytes.TrimSpace(live.Webhooks[0].ClientConfig.CABundle)), string(bytes.TrimSpace(ca)))

	service := must(a.client.CoreV1().Services(a.namespace).Get(t.Context(), a.name, metav1.GetOptions{}))(t)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: must(certutil.NewPoolFromBytes(ca))(t), ServerName: suppliedService}}
	defer transport.CloseIdleConnections()
	response := must((&http.Client{Transport: transport}).Post("https://"+service.Spec.ClusterIP+":8443/validate", "application/json", strings.NewReader("{}")))(t)
	check(t, response.Body.Close())
	equal(t, "the answer to a caller with no certificate", response.StatusCode, http.StatusForbidden)

	a.run("undeploy", "--yes", "--delete-data")
	equal(t, "the Secrets that are left", a.kubectl("-n", a.namespace, "get", "secrets", "-o", "name"), "secret/callers\nsecret/serving\n")
}
