package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/internal/admission"
	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/kinds"
	"github.com/pintle-dev/pintle/internal/objfile"
	"github.com/pintle-dev/pintle/internal/offline"
)

// Requester is who creates the documents, and where those without a namespace go.
type Requester struct {
	Namespace string
	User      authenticationv1.UserInfo
}

// DefaultUser is the requester when none is named.
var DefaultUser = authenticationv1.UserInfo{Username: "pintle-check", Groups: []string{"system:authenticated"}}

// Report is the verdict on one document. Its Patch applies to the document as it stands in the file.
type Report struct {
	*Admission
	File                  string
	Line                  int
	Kind, Namespace, Name string
}

// AllStored returns the documents as the cluster would hold them, before any rule has run.
// One that is not valid is left out here, and reported when it is judged.
func AllStored(app *decl.App, documents []objfile.Document, defaultNamespace string) [][]byte {
	var objects [][]byte
	for _, d := range documents {
		if object, _, err := stored(app, d, defaultNamespace); err == nil {
			objects = append(objects, object)
		}
	}
	return objects
}

func stored(app *decl.App, d objfile.Document, defaultNamespace string) (object []byte, namespace string, err error) {
	if resource, _ := app.ResourceByKind(schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)); !resource.ClusterScoped {
		namespace = cmp.Or(d.Namespace, defaultNamespace, "default")
	}
	object, err = offline.Default(d.JSON, namespace)
	return object, namespace, err
}

// Document judges the creation of a document, and of the Pod that it would make.
// An error is an *objfile.Error: the document is at fault, not a rule.
func (c *Checker) Document(ctx context.Context, d objfile.Document, by Requester) (*Report, error) {
	report, err := c.document(ctx, d, by)
	if err != nil {
		return nil, &objfile.Error{File: d.File, Line: d.Line, Err: fmt.Errorf("%s %s: %w", d.Kind, cmp.Or(d.Name, d.GenerateName), err)}
	}
	return report, nil
}

func (c *Checker) document(ctx context.Context, d objfile.Document, by Requester) (*Report, error) {
	gvk := schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)
	resource, _ := c.app.ResourceByKind(gvk)
	object, namespace, err := stored(c.app, d, by.Namespace)
	if err != nil {
		return nil, err
	}
	request := &admission.Request{Kind: gvk, Resource: resource.GVR(), Namespace: namespace, Name: d.Name, Operation: decl.Create, User: by.User, Object: object}
	if resource == kinds.Namespaces {
		request.Namespace = d.Name
	}
	a, err := c.admitValid(caches.Creating(ctx, gvk, namespace, d.Name), request)
	if err != nil {
		return nil, err
	}
	if a.Patch, err = rebase(a.Patch, object, d.JSON); err != nil {
		return nil, err
	}
	c.warnOfOtherVersions(gvk, a)
	if err := c.addPod(ctx, a, d.Kind, namespace); err != nil {
		return nil, fmt.Errorf("the Pod that it would make: %w", err)
	}
	return &Report{Admission: a, File: d.File, Line: d.Line, Kind: d.Kind, Namespace: namespace, Name: cmp.Or(d.Name, d.GenerateName)}, nil
}

// admitValid takes an object that does not fit a rule's type for bad input, as the API server would.
func (c *Checker) admitValid(ctx context.Context, request *admission.Request) (*Admission, error) {
	a, err := c.Admit(ctx, request)
	if err != nil {
		return nil, err
	}
	for _, d := range a.Decisions {
		if d.Undecodable {
			return nil, d.Err
		}
	}
	return a, nil
}

// podMakers names the controller that creates a workload's Pods, for rules that filter by user.
var podMakers = map[string]string{
	"Deployment": "replicaset-controller", "ReplicaSet": "replicaset-controller", "StatefulSet": "statefulset-controller",
	"DaemonSet": "daemon-set-controller", "Job": "job-controller", "CronJob": "job-controller",
	"ReplicationController": "replication-controller",
}

func (c *Checker) addPod(ctx context.Context, workload *Admission, kind, namespace string) error {
	pod, isWorkload, err := offline.Pod(workload.Object)
	if err != nil || !isWorkload {
		return err
	}
	if pod, err = offline.Default(pod, namespace); err != nil {
		return err
	}
	var named struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
	}
	if err := codec.Unmarshal(pod, &named, codec.Options{}); err != nil {
		return err
	}
	a, err := c.admitValid(ctx, &admission.Request{
		Kind: kinds.Pods.GVK(), Resource: kinds.Pods.GVR(), Namespace: namespace, Name: named.Metadata.Name, Operation: decl.Create, Object: pod,
		User: authenticationv1.UserInfo{
			Username: "system:serviceaccount:kube-system:" + cmp.Or(podMakers[kind], "default"),
			Groups:   []string{"system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"},
		},
	})
	if err != nil {
		return err
	}
	a.Summary, a.Patch = workload.Summary, nil
	a.Violations = slices.DeleteFunc(a.Violations, func(v decl.Violation) bool { return slices.Contains(workload.Violations, v) })
	for i := range a.Decisions {
		a.Decisions[i].OnPod = true
	}
	workload.Add(a.Result)
	workload.Unstable = append(workload.Unstable, a.Unstable...)
	return nil
}

// warnOfOtherVersions points out rules that a cluster would reach by converting the object.
func (c *Checker) warnOfOtherVersions(gvk schema.GroupVersionKind, a *Admission) {
	for _, r := range c.rulesByKind[gvk.GroupKind()] {
		if r.Resource.Version != gvk.Version && slices.Contains(r.Operations, decl.Create) {
			a.Warnings = append(a.Warnings, fmt.Sprintf("%s was not run: it binds %s, and only a cluster can convert from %s", r.ID, r.Resource.APIVersion(), gvk.GroupVersion()))
		}
	}
}
