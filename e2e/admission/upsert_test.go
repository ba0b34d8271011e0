package admission

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/pintle-dev/pintle"
)

// injected leaves unset every field of a container and of a volume that the API server has a default for.
const injected = `
tolerations: [{key: sidecars}]
containers:
- name: sidecar
  image: sidecar:1
  ports: [{containerPort: 9000}]
  resources: {limits: {cpu: "0.5", memory: 1024Mi}}
  livenessProbe: {httpGet: {port: 9000}}
  readinessProbe: {grpc: {port: 9000}}
  startupProbe: {tcpSocket: {port: 9000}}
  lifecycle: {preStop: {httpGet: {port: 9000}}}
  volumeMounts: [{name: bare, mountPath: /bare}]
  env:
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
- {name: unpinned, image: unpinned}
volumes:
- {name: bare}
- {name: secret, secret: {secretName: s}}
- {name: map, configMap: {name: m}}
- {name: downward, downwardAPI: {items: [{path: p, fieldRef: {fieldPath: metadata.name}}]}}
- {name: projected, projected: {sources: [{serviceAccountToken: {path: t}}]}}
- {name: host, hostPath: {path: /h}}
- {name: claim, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
- {name: iscsi, iscsi: {targetPortal: p, iqn: "iqn.2001-04.com.example:disk", lun: 0}}
- {name: rbd, rbd: {monitors: [m], image: i}}
- {name: scaleio, scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s}}}
- {name: azure, azureDisk: {diskName: d, diskURI: "https://a.example/d.vhd"}}
`

func parsed[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// bindUnchanging binds a mutator, and fails the test if it changes its own earlier work once the server has defaulted that.
// It returns the count of such second calls.
func bindUnchanging[T any, P interface {
	*T
	DeepCopy() *T
}](l *lab, name string, edit func(*pintle.Request[T])) *atomic.Int32 {
	var repeats atomic.Int32
	pintle.When[T](l.c).WithName("upsert", "merge").On(pintle.Create, pintle.Update).
		Mutate(name, func(_ context.Context, r *pintle.Request[T]) error {
			before := P(r.Object).DeepCopy()
			edit(r)
			if r.Operation == pintle.Update {
				repeats.Add(1)
				if !equality.Semantic.DeepEqual(before, r.Object) {
					l.Errorf("the %s %s was edited again:\n%s", name, r.Name, cmp.Diff(before, r.Object))
				}
			}
			return nil
		})
	return &repeats
}

func TestUpsertAndMergeDoNotUndoTheServersDefaults(t *testing.T) {
	l := newLab(t)
	spec := parsed[corev1.PodSpec](t, injected)
	upsert := func(into *corev1.PodSpec) {
		for _, c := range spec.Containers {
			into.Containers = pintle.Upsert(into.Containers, c)
		}
		for _, v := range spec.Volumes {
			into.Volumes = pintle.Upsert(into.Volumes, v)
		}
	}
	port := corev1.ServicePort{Name: "metrics", Port: 9000}
	rules := parsed[networkingv1.NetworkPolicySpec](t, `ingress: [{ports: [{port: 9000}]}]`)
	repeats := []*atomic.Int32{
		bindUnchanging(l, "pod", func(r *podRequest) {
			if r.Name == "upsert" {
				upsert(r.PodSpec())
			} else {
				r.Merge(corev1.Pod{Spec: spec})
			}
		}),
		bindUnchanging(l, "deployment", func(r *pintle.Request[appsv1.Deployment]) {
			if r.Name == "upsert" {
				upsert(r.PodSpec())
			} else {
				r.Merge(appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{Spec: spec}}})
			}
		}),
		bindUnchanging(l, "service", func(r *pintle.Request[corev1.Service]) {
			if r.Name == "upsert" {
				r.Object.Spec.Ports = pintle.Upsert(r.Object.Spec.Ports, port)
			} else {
				r.Merge(corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{port}}})
			}
		}),
		bindUnchanging(l, "policy", func(r *pintle.Request[networkingv1.NetworkPolicy]) { r.Merge(networkingv1.NetworkPolicy{Spec: rules}) }),
	}
	l.start()

	ctx, create, label := t.Context(), metav1.CreateOptions{}, []byte(`{"metadata":{"labels":{"touched":"yes"}}}`)
	pods, deployments := l.client.CoreV1().Pods(l.ns), l.client.AppsV1().Deployments(l.ns)
	services, policies := l.client.CoreV1().Services(l.ns), l.client.NetworkingV1().NetworkPolicies(l.ns)
	for _, name := range []string{"upsert", "merge"} {
		meta := metav1.ObjectMeta{Name: name}
		stored, err := pods.Create(ctx, pod(name), create)
		l.must(err)
		if len(stored.Spec.Containers) != 3 || len(stored.Spec.Volumes) < len(spec.Volumes) {
			t.Errorf("%s: the Pod was stored as %+v", name, stored.Spec)
		}
		l.must(errOf(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: parsed[appsv1.DeploymentSpec](t,
			`{replicas: 0, selector: {matchLabels: {a: `+name+`}},
			template: {metadata: {labels: {a: `+name+`}}, spec: {containers: [{name: app, image: app}]}}}`)}, create)))
		l.must(errOf(services.Create(ctx, &corev1.Service{ObjectMeta: meta, Spec: parsed[corev1.ServiceSpec](t,
			`{type: NodePort, ports: [{name: web, port: 80}]}`)}, create)))
		l.must(errOf(policies.Create(ctx, &networkingv1.NetworkPolicy{ObjectMeta: meta}, create)))

		_, patchesBefore := l.calls()
		l.must(errOf(pods.Patch(ctx, name, types.MergePatchType, label, metav1.PatchOptions{})))
		l.must(errOf(deployments.Patch(ctx, name, types.MergePatchType, label, metav1.PatchOptions{})))
		l.must(errOf(services.Patch(ctx, name, types.MergePatchType, label, metav1.PatchOptions{})))
		l.must(errOf(policies.Patch(ctx, name, types.MergePatchType, label, metav1.PatchOptions{})))
		if _, patches := l.calls(); patches != patchesBefore {
			t.Errorf("%s: updates were patched %d times", name, patches-patchesBefore)
		}
	}
	if slices.ContainsFunc(repeats, func(n *atomic.Int32) bool { return n.Load() < 2 }) {
		t.Error("a mutator did not see both of its updates")
	}
}

func TestATenantCannotOverrideAnUpsertWithADuplicate(t *testing.T) {
	l := newLab(t)
	proxy := corev1.EnvVar{Name: "PROXY", Value: "corp"}
	pintle.When[corev1.Pod](l.c).On(pintle.Create).Mutate("proxy", func(_ context.Context, r *podRequest) error {
		c := r.Containers()[0]
		c.Env = pintle.Upsert(c.Env, proxy)
		return nil
	})
	l.start()
	p := pod("p")
	p.Spec.Containers[0].Env = []corev1.EnvVar{proxy, {Name: "PROXY", Value: "own"}}
	stored, err := l.createPod(p)
	l.must(err)
	if got := stored.Spec.Containers[0].Env; !slices.Equal(got, []corev1.EnvVar{proxy}) {
		t.Errorf("got %v", got)
	}
}
