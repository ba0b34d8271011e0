package reconcile

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/pintle-dev/pintle/internal/caches"
	"github.com/pintle-dev/pintle/internal/codec"
)

// manifest is a child as it is sent.
type manifest struct {
	top, metadata object
	applied       string // the value of appliedAnnotation
	isSecret      bool
}

func (c *child) manifest(wanted codec.Object) (*manifest, error) {
	wanted = codec.Clone(wanted)
	wanted.GetObjectKind().SetGroupVersionKind(c.ref.Resource.GVK())
	meta := wanted.(metav1.Object)
	meta.SetNamespace(c.key.Namespace)
	labels := map[string]string{}
	maps.Copy(labels, meta.GetLabels())
	labels[caches.ManagedByLabel], labels[ownerLabel] = c.reconciler.env.App, c.ownerID()
	meta.SetLabels(labels)
	if err := c.setOwnerReference(meta); err != nil {
		return nil, err
	}
	encoded, err := codec.ValueOf(wanted).AppendJSON(nil)
	if err != nil {
		return nil, err
	}

	m := &manifest{metadata: object{}, isSecret: c.ref.Resource.IsCore("secrets")}
	m.top, _ = objectOf(encoded)
	given := m.top.child("metadata")
	for _, name := range []string{"name", "namespace", "labels", "finalizers", "ownerReferences"} {
		if given[name] != nil {
			m.metadata[name] = given[name]
		}
	}
	annotations := given.child("annotations")
	delete(annotations, appliedAnnotation)
	delete(m.top, "status")
	if c.subject == nil {
		annotations[groupAnnotation] = encode(c.Run.key.Name)
	}
	if m.isSecret {
		m.foldStringData()
	}
	m.metadata["annotations"] = encode(annotations)
	m.applied = c.seal(c.key) + digest(c.ownerID(), m.content())
	if c.source.Handle.NeverPrune {
		m.applied += neverPruneSuffix
	}
	annotations[appliedAnnotation] = encode(m.applied)
	m.metadata["annotations"] = encode(annotations)
	return m, nil
}

func (c *child) setOwnerReference(meta metav1.Object) error {
	if c.subject == nil || c.source.Handle.NoOwnerReference {
		return nil
	}
	owner := c.subject.item
	if owner.Namespace() != "" && owner.Namespace() != c.key.Namespace {
		// The garbage collector would take such a reference for one to a deleted owner.
		return errors.New("an owner reference cannot leave its namespace: give the handle pintle.NoOwnerReference()")
	}
	apiVersion, kind := owner.Kind().ToAPIVersionAndKind()
	others := slices.DeleteFunc(meta.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.UID() })
	meta.SetOwnerReferences(append(others, metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: owner.Name(), UID: owner.UID(), Controller: new(true)}))
	return nil
}

// foldStringData does it before the server does, which would leave the keys without an owner and so never remove them.
func (m *manifest) foldStringData() {
	plain, data := m.top.child("stringData"), m.top.child("data")
	delete(m.top, "stringData")
	for name := range plain {
		data[name] = encode(base64.StdEncoding.EncodeToString([]byte(plain.text(name))))
	}
	if len(data) > 0 {
		m.top["data"] = encode(data)
	}
}

// content is what the annotation digests. A Secret's values are left out: whoever
// is shown its metadata could otherwise test guesses at them. So are the UIDs of
// owners, which a restore from backup changes: managedFields has them as keys.
func (m *manifest) content() string {
	rest := manifest{top: maps.Clone(m.top), metadata: maps.Clone(m.metadata)}
	var owners []object
	if json.Unmarshal(m.metadata["ownerReferences"], &owners) == nil {
		for _, owner := range owners {
			delete(owner, "uid")
		}
		rest.metadata["ownerReferences"] = encode(owners)
	}
	if !m.isSecret {
		return string(rest.encode("", ""))
	}
	delete(rest.top, "data")
	return strings.Join(append(slices.Sorted(maps.Keys(m.top.child("data"))), string(rest.encode("", ""))), " ")
}

func (m *manifest) encode(uid types.UID, version string) []byte {
	metadata := maps.Clone(m.metadata)
	if uid != "" {
		metadata["uid"] = encode(string(uid))
	}
	if version != "" {
		metadata["resourceVersion"] = encode(version)
	}
	m.top["metadata"] = encode(metadata)
	return encode(m.top)
}

// inheritFields hands the fields of the handle's old managers to ours, and returns the object's version after that.
func (c *child) inheritFields(ctx context.Context, existing *metav1.PartialObjectMetadata) (string, error) {
	old := sets.New(c.source.Handle.OldManagers...)
	entries := slices.Clone(existing.ManagedFields)
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return old.Has(e.Manager) }) {
		return existing.ResourceVersion, nil
	}
	for i := range entries {
		if old.Has(entries[i].Manager) { // the library moves only the fields of updates
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate
		}
	}
	moved := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: existing.ResourceVersion, ManagedFields: entries}}
	if err := csaupgrade.UpgradeManagedFields(moved, old, c.reconciler.manager); err != nil {
		return "", err
	}
	body, err := json.Marshal(moved)
	if err == nil {
		body, err = c.reconciler.client.Patch(ctx, c.ref, types.MergePatchType, c.reconciler.manager, body)
	}
	if err == nil {
		err = codec.Decode(body, moved, codec.Options{})
	}
	if err != nil {
		return "", fmt.Errorf("taking over the fields of %v: %w", c.source.Handle.OldManagers, err)
	}
	return moved.ResourceVersion, nil
}
