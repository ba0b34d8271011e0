package pintle_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/pintle-dev/pintle"
)

func fromYAML[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func wantUpsert[E pintle.Named](t *testing.T, list, item, want string) {
	t.Helper()
	got := pintle.Upsert(fromYAML[[]E](t, list), fromYAML[E](t, item))
	if d := cmp.Diff(fromYAML[[]E](t, want), got); d != "" {
		t.Errorf("%s into %s:\n%s", item, list, d)
	}
}

func TestUpsertLeavesOneWinner(t *testing.T) {
	wantUpsert[corev1.EnvVar](t, `[{name: P, value: one}, {name: Q}, {name: P, value: two}]`, `{name: P, value: corp}`,
		`[{name: P, value: corp}, {name: Q}]`)
	wantUpsert[corev1.VolumeMount](t, `[{name: a, mountPath: /x}, {name: b, mountPath: /z}, {name: c, mountPath: /x}]`,
		`{name: b, mountPath: /x}`, `[{name: b, mountPath: /x}, {name: b, mountPath: /z}]`)
	wantUpsert[corev1.LocalObjectReference](t, `[{name: a}, {name: a}]`, `{name: a}`, `[{name: a}]`)
	wantUpsert[corev1.ContainerPort](t, `[{name: web, containerPort: 80}, {containerPort: 81}]`, `{name: web, containerPort: 81}`,
		`[{name: web, containerPort: 81}]`)
	wantUpsert[corev1.ContainerPort](t, `[{name: web, containerPort: 80, protocol: TCP, hostPort: 1}]`, `{containerPort: 80}`,
		`[{name: web, containerPort: 80, protocol: TCP}]`)
	wantUpsert[corev1.ServicePort](t, `[{port: 53, protocol: UDP}]`, `{port: 53}`, `[{port: 53, protocol: UDP}, {port: 53}]`)
}

func TestUpsertKeepsNoChoiceOfTheAuthor(t *testing.T) {
	wantUpsert[corev1.Container](t,
		`[{name: s, image: "s:1", imagePullPolicy: Never, command: [sh], terminationMessagePath: /etc/passwd, terminationMessagePolicy: File,
		resources: {requests: {cpu: "0"}}, ports: [{containerPort: 80, hostPort: 80}],
		volumeMounts: [{name: own, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}]}]`,
		`{name: s, image: "s:1", resources: {limits: {cpu: "1"}}, ports: [{containerPort: 80}]}`,
		`[{name: s, image: "s:1", terminationMessagePolicy: File, resources: {limits: {cpu: "1"}}, ports: [{containerPort: 80}]}]`)
}

func TestUpsertSharesNoMemoryWithItsItem(t *testing.T) {
	sidecar := corev1.Container{Name: "s", Ports: []corev1.ContainerPort{{ContainerPort: 80}}}
	for _, list := range []string{`[]`, `[{name: s, ports: [{containerPort: 80, protocol: TCP}]}]`} {
		pintle.Upsert(fromYAML[[]corev1.Container](t, list), sidecar)[0].Ports[0].Name = "changed"
		if sidecar.Ports[0] != (corev1.ContainerPort{ContainerPort: 80}) {
			t.Errorf("after an Upsert into %s, the item has the port %+v", list, sidecar.Ports[0])
		}
	}
}

// wantMerge takes the members of objects in YAML's flow style, and compares them as T holds them.
func wantMerge[T any](t *testing.T, kind, have, partial, want string) {
	t.Helper()
	parse := func(members string) T { return fromYAML[T](t, "{"+kind+", "+members+"}") }
	r := pintle.Request[T]{Object: new(parse(have))}
	r.Merge(parse(partial))
	gotJSON, _ := json.Marshal(r.Object)
	wantJSON, _ := json.Marshal(new(parse(want)))
	if string(gotJSON) != string(wantJSON) {
		t.Errorf("%T: %s into %s\n got %s\nwant %s", r.Object, partial, have, gotJSON, wantJSON)
	}
}

func TestMergeJoinsListsByTheirKeys(t *testing.T) {
	spec := func(name string) func(string) string {
		return func(list string) string { return "spec: {" + name + ": [" + list + "]}" }
	}
	container := func(name string) func(string) string {
		return func(list string) string { return spec("containers")("{name: c, " + name + ": [" + list + "]}") }
	}
	metadata := func(name string) func(string) string {
		return func(list string) string { return "metadata: {" + name + ": [" + list + "]}" }
	}
	for _, c := range []struct {
		in                  func(list string) string
		have, partial, want string
	}{
		{container("env"), `{name: P, value: a}, {name: P, valueFrom: {}}`, `{name: P, value: corp}`, `{name: P, value: corp}`},
		{container("ports"), `{name: web, containerPort: 80}`, `{containerPort: 81}`, `{name: web, containerPort: 80}, {containerPort: 81}`},
		{container("ports"), `{name: web, containerPort: 80}`, `{name: web, containerPort: 81}`, `{name: web, containerPort: 81}`},
		{
			container("ports"), `{containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP}`, `{name: dns, containerPort: 53}`,
			`{containerPort: 53, protocol: UDP}, {name: dns, containerPort: 53, protocol: TCP}`,
		},
		{
			container("ports"), `{containerPort: 80, hostPort: 1}, {containerPort: 80, hostPort: 2}`, `{containerPort: 80}`,
			`{containerPort: 80, hostPort: 1}, {containerPort: 80, hostPort: 2}`,
		},
		{container("envFrom"), `{secretRef: {name: a}}`, `{configMapRef: {name: a}}`, `{secretRef: {name: a}}, {configMapRef: {name: a}}`},
		{container("volumeDevices"), `{name: a, devicePath: /x}`, `{name: b, devicePath: /x}`, `{name: b, devicePath: /x}`},
		{container("args"), `a, b`, `c`, `c`},
		{spec("tolerations"), `{key: a}`, `{key: b}, {operator: Exists}`, `{key: a}, {key: b}, {operator: Exists}`},
		{
			spec("tolerations"), `{key: a, operator: Equal, tolerationSeconds: 1}, {key: a, value: v}, {key: a, tolerationSeconds: 9}`,
			`{key: a, tolerationSeconds: 2}`, `{key: a, operator: Equal, tolerationSeconds: 2}, {key: a, value: v}`,
		},
		{spec("hostAliases"), `{ip: a, hostnames: [x]}`, `{ip: b}`, `{ip: a, hostnames: [x]}, {ip: b}`},
		{spec("readinessGates"), `{conditionType: a}`, `{conditionType: b}`, `{conditionType: a}, {conditionType: b}`},
		{spec("volumes"), `{name: v, emptyDir: {}}`, `{name: v, secret: {}}`, `{name: v, secret: {}}`},
		{spec("volumes"), `{name: v, secret: {defaultMode: 420}}`, `{name: v, secret: {}}`, `{name: v, secret: {defaultMode: 420}}`},
		{
			spec("topologySpreadConstraints"), `{topologyKey: a, whenUnsatisfiable: DoNotSchedule}, {topologyKey: b}`,
			`{topologyKey: a, maxSkew: 2}`, `{topologyKey: a, whenUnsatisfiable: DoNotSchedule, maxSkew: 2}, {topologyKey: b}`,
		},
		{metadata("finalizers"), `a, b`, `b, c`, `a, b, c`},
		{metadata("ownerReferences"), `{name: a, uid: one}`, `{name: a, uid: two}`, `{name: a, uid: one}, {name: a, uid: two}`},
	} {
		const pod = "apiVersion: v1, kind: Pod"
		wantMerge[corev1.Pod](t, pod, c.in(c.have), c.in(c.partial), c.in(c.want))
		wantMerge[unstructured.Unstructured](t, pod, c.in(c.have), c.in(c.partial), c.in(c.want))
	}
	wantMerge[rbacv1.RoleBinding](t, "kind: RoleBinding", `subjects: [{kind: User, name: a}]`, `subjects: [{kind: Group, name: a}]`,
		`subjects: [{kind: User, name: a}, {kind: Group, name: a}]`)
	wantMerge[corev1.Node](t, "kind: Node", spec("taints")(`{key: a, effect: NoSchedule}`), spec("taints")(`{key: b, effect: NoSchedule}`),
		spec("taints")(`{key: a, effect: NoSchedule}, {key: b, effect: NoSchedule}`))
}

func TestMergeLeavesOneOfTheChoicesThatExcludeEachOther(t *testing.T) {
	container := func(members string) string {
		return "spec: {template: {spec: {containers: [{name: c, " + members + "}]}}}"
	}
	const recreate = `spec: {strategy: {type: Recreate}}`
	runtimeDefault := container(`securityContext: {seccompProfile: {type: RuntimeDefault}}`)
	for _, c := range []struct{ have, partial, want string }{
		{`spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}`, recreate, recreate},
		{
			`spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}`, `spec: {strategy: {type: RollingUpdate}}`,
			`spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}`,
		},
		{container(`securityContext: {seccompProfile: {type: Localhost, localhostProfile: a}}`), runtimeDefault, runtimeDefault},
		{
			container(`livenessProbe: {exec: {command: [a]}, periodSeconds: 3}`), container(`livenessProbe: {httpGet: {port: 80}}`),
			container(`livenessProbe: {httpGet: {port: 80}, periodSeconds: 3}`),
		},
		{
			container(`livenessProbe: {exec: {command: [a]}}`), container(`livenessProbe: {periodSeconds: 3}`),
			container(`livenessProbe: {exec: {command: [a]}, periodSeconds: 3}`),
		},
		{
			container(`lifecycle: {preStop: {exec: {command: [a]}}}`), container(`lifecycle: {preStop: {sleep: {seconds: 5}}}`),
			container(`lifecycle: {preStop: {sleep: {seconds: 5}}}`),
		},
	} {
		const kind = "apiVersion: apps/v1, kind: Deployment"
		wantMerge[appsv1.Deployment](t, kind, c.have, c.partial, c.want)
		wantMerge[unstructured.Unstructured](t, kind, c.have, c.partial, c.want)
	}
}

func TestMergeOfCustomListsLosesNoElement(t *testing.T) {
	type rule struct {
		Type   string `json:"type,omitempty"`
		Name   string `json:"name,omitempty"`
		Weight int    `json:"weight,omitempty"`
	}
	type custom struct {
		metav1.TypeMeta `json:",inline"`
		Conditions      []rule `json:"conditions,omitempty"`
		Keyed           []rule `json:"keyed,omitempty" crd:"listKeys=type"`
	}
	wantMerge[custom](t, "kind: K", `conditions: [{type: x, name: a}, {type: x, name: b}, {type: z, name: a}]`,
		`conditions: [{name: a, weight: 1}]`, `conditions: [{type: x, name: a, weight: 1}, {type: x, name: b}, {type: z, name: a, weight: 1}]`)
	wantMerge[custom](t, "kind: K", `keyed: [{type: x, name: a}, {type: z}]`, `keyed: [{type: x, name: b}]`,
		`keyed: [{type: x, name: b}, {type: z}]`)
}
