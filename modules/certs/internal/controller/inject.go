package controller

import (
	"context"
	"os"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/webhooktrust"
)

const (
	injectFromCertificate = api.Group + "/inject-ca-from"
	injectFromSecret      = api.Group + "/inject-ca-from-secret"
	injectAPIServerCA     = api.Group + "/inject-apiserver-ca"
)

// injector tells a Patcher, which lives for one term of leadership, what each annotated object is to trust.
type injector struct {
	*module
	mu      sync.Mutex
	patcher *webhooktrust.Patcher
	bundles map[webhooktrust.Target]injection
}

type injection struct {
	uid    types.UID
	bundle []byte
}

func (m *module) declareInjection() {
	c := m.capability("certs-injection", "Keeps caBundle in annotated webhook configurations, CRDs and APIServices")
	in := &injector{module: m, bundles: map[webhooktrust.Target]injection{}}
	for _, k := range []struct {
		kind  webhooktrust.Kind
		group string
	}{
		{webhooktrust.Mutating, "admissionregistration.k8s.io"}, {webhooktrust.Validating, "admissionregistration.k8s.io"},
		{webhooktrust.Conversion, "apiextensions.k8s.io"}, {webhooktrust.APIService, "apiregistration.k8s.io"},
	} {
		kind, group, plural := k.kind, k.group, strings.ToLower(string(k.kind))+"s"
		c.Grant(rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{plural}, Verbs: []string{"get", "list", "watch", "patch"}})
		targets := pintle.When[metav1.PartialObjectMetadata](c, pintle.Resource{Group: group, Version: "v1", Kind: string(kind), Plural: plural, ClusterScoped: true})
		targets.Reconcile(plural, func(ctx context.Context, r *pintle.Run[metav1.PartialObjectMetadata]) error {
			return in.inject(ctx, r, webhooktrust.Target{Kind: kind, Name: r.Object.Name})
		}, pintle.Workers(1))
		targets.On(pintle.Delete).Watch("deleted-"+plural, func(_ context.Context, e *pintle.Event[metav1.PartialObjectMetadata]) error {
			in.forget(webhooktrust.Target{Kind: kind, Name: e.Object.Name}, e.Object.UID)
			return nil
		}, pintle.Workers(1))
	}
	c.Go("patcher", in.run)
}

func (in *injector) run(ctx context.Context) error {
	cluster, err := pintle.RESTConfig(ctx)
	if err != nil {
		return err
	}
	patcher, err := webhooktrust.NewPatcher(cluster, webhooktrust.PatcherOptions{Logger: pintle.Logger(ctx)})
	if err != nil {
		return err
	}
	in.mu.Lock()
	in.patcher = patcher
	for t, wanted := range in.bundles {
		_ = patcher.Set(t, wanted.bundle) // it reports a bad bundle itself
	}
	in.mu.Unlock()
	defer in.endTerm()
	return patcher.Run(ctx)
}

// endTerm forgets every bundle. By the next term, another leader may have replaced it, and someone may have removed its CA.
func (in *injector) endTerm() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.patcher = nil
	clear(in.bundles)
}

func (in *injector) set(ctx context.Context, t webhooktrust.Target, wanted injection) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if ctx.Err() != nil { // This run has outlasted its term.
		return
	}
	in.bundles[t] = wanted
	if in.patcher != nil {
		_ = in.patcher.Set(t, wanted.bundle) // it reports a bad bundle itself
	}
}

// forget spares a later object of the same name, unless uid is empty.
func (in *injector) forget(t webhooktrust.Target, uid types.UID) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if known, has := in.bundles[t]; has && (uid == "" || uid == known.uid) {
		if delete(in.bundles, t); in.patcher != nil {
			in.patcher.Forget(t)
		}
	}
}

func (in *injector) inject(ctx context.Context, r *pintle.Run[metav1.PartialObjectMetadata], t webhooktrust.Target) error {
	bundle, err := in.bundleFor(ctx, r.Object.Annotations)
	if isUnmet(err) {
		in.forget(t, "")
		return pintle.Stall("NoBundle", "No CA is injected: %v", err)
	} else if err != nil {
		return err
	}
	if len(bundle) == 0 {
		in.forget(t, "")
	} else {
		in.set(ctx, t, injection{r.Object.UID, bundle})
	}
	return nil
}

func (in *injector) bundleFor(ctx context.Context, annotations map[string]string) ([]byte, error) {
	// Of several annotations, the one counts that does with cert-manager.
	for _, key := range []string{injectFromSecret, injectFromCertificate} {
		source, has := annotations[key]
		if !has {
			continue
		}
		namespace, name, _ := strings.Cut(source, "/")
		if namespace == "" || name == "" || strings.Contains(name, "/") {
			return nil, lacking("%s must be NAMESPACE/NAME, not %q", key, source)
		}
		secret, err := in.sourceSecret(ctx, key, namespace, name)
		if err != nil {
			return nil, err
		}
		return in.secretValue(ctx, namespace, api.SecretKeyRef{Name: secret.Name, Key: api.CAKey})
	}
	if annotations[injectAPIServerCA] != "true" {
		return nil, nil
	}
	cluster, err := pintle.RESTConfig(ctx)
	if err != nil {
		return nil, err
	} else if cluster.CAFile != "" {
		return os.ReadFile(cluster.CAFile)
	}
	return cluster.CAData, nil
}

// sourceSecret returns a Secret only if it consents, by its annotation, to being injected.
func (in *injector) sourceSecret(ctx context.Context, key, namespace, name string) (*corev1.Secret, error) {
	secretName, consent, expected := name, api.AllowDirectInjection, "true"
	if key == injectFromCertificate {
		certificate, err := orNil(in.certificates.Get(ctx, namespace, name))
		if err != nil {
			return nil, err
		} else if certificate == nil {
			return nil, lacking("Certificate %s/%s does not exist", namespace, name)
		}
		secretName, consent, expected = certificate.Spec.SecretName, api.CertificateName, name
	}
	secret, err := in.secret(ctx, namespace, secretName)
	if err == nil && secret.Annotations[consent] != expected {
		return nil, lacking("Secret %s/%s lacks the annotation %s: %q", namespace, secretName, consent, expected)
	}
	return secret, err
}
