package robustness

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// fault is a way in which the cluster can differ from the model.
type fault string

// No waiting mends these.
const (
	orphanDeleted fault = "an orphan was deleted"
	childDeleted  fault = "a child that had to stay was deleted"
	fieldLost     fault = "a stored field was lost"
)

// These count only if they last.
const (
	childMissing     fault = "a wanted child is missing"
	childWrong       fault = "a child is not as written"
	childLeft        fault = "an unwanted child is left"
	leftAfterLeaving fault = "an owner that left the filter keeps a child"
	wrongReference   fault = "a child has the wrong owner reference"
	ownerStuck       fault = "a deleted owner is still there"
	readyTooSoon     fault = "an owner is Ready with children left over"
	notReady         fault = "an owner is not Ready"
	stepFailed       fault = "a step failed"
)

type violation struct {
	fault  fault
	detail string
}

func (v violation) isFinal() bool {
	return v.fault == orphanDeleted || v.fault == childDeleted || v.fault == fieldLost
}

// observed holds a namespace's owners and children by name.
type observed map[string]*unstructured.Unstructured

// compare returns how the cluster differs from a model that has settled. lasting holds the UIDs that children must still have.
func compare(m *model, seen observed, lasting map[childID]types.UID) []violation {
	var found []violation
	for _, owner := range owners {
		for _, slot := range slots {
			id := childID{owner, slot}
			if fault, detail := compareChild(m, seen, id, lasting[id]); fault != "" {
				found = append(found, violation{fault, id.name() + detail})
			}
		}
		if fault, detail := compareOwner(m, seen, owner); fault != "" {
			found = append(found, violation{fault, owner + detail})
		}
	}
	return found
}

func compareChild(m *model, seen observed, id childID, uid types.UID) (fault, string) {
	state, owner, child := m.children[id], m.owners[id.owner], seen[id.name()]
	there := child != nil && child.GetDeletionTimestamp() == nil
	switch {
	case uid != "" && (!there || child.GetUID() != uid) && state.bond >= unsure:
		return orphanDeleted, ""
	case uid != "" && (!there || child.GetUID() != uid):
		return childDeleted, ""
	case !there && state.must:
		return childMissing, ""
	case child == nil:
		return "", ""
	case !state.may && owner.phase == living && !owner.selected:
		return leftAfterLeaving, ""
	case !state.may || !there:
		return childLeft, ""
	case m.wants(id) && contentOf(id, child) != wantedContent(id, owner.spec):
		return childWrong, ": " + contentOf(id, child)
	}
	// A child whose owner went while the app was attaching it, and then crashed, is left with its reference to itself.
	references := slices.DeleteFunc(child.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		return ref.UID == child.GetUID() && state.bond == unsure && metav1.GetControllerOf(child) == nil
	})
	isOwned := len(references) == 1 && seen[id.owner] != nil && references[0].UID == seen[id.owner].GetUID()
	takesReference := state.bond == owned && (resourceOf[id.slot] != secrets || !m.style.finalizes)
	if takesReference && !isOwned || !takesReference && len(references) > 0 && (state.bond != unsure || !isOwned) {
		return wrongReference, fmt.Sprintf(": %v", references)
	}
	return "", ""
}

func contentOf(id childID, child *unstructured.Unstructured) string {
	var parts []json.RawMessage
	for _, field := range []string{"data", "roleRef", "subjects", "spec"} {
		if value := child.Object[field]; value != nil && id.slot != "volume" {
			text, _ := json.Marshal(value) // It came from JSON.
			parts = append(parts, text)
		}
	}
	return fmt.Sprintf("%s", parts)
}

func wantedContent(id childID, s spec) string {
	switch resourceOf[id.slot] {
	case configMaps:
		if s.Value%2 == 0 {
			return fmt.Sprintf(`[{"even":"yes","value":"%d"}]`, s.Value)
		}
		return fmt.Sprintf(`[{"value":"%d"}]`, s.Value)
	case secrets:
		return `[{"value":"c2VjcmV0"}]`
	case bindings:
		const binding = `[{"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":%q} [{"kind":"ServiceAccount","name":%q}]]`
		return fmt.Sprintf(binding, s.Role, id.owner)
	case policies:
		return `[{"podSelector":{},"policyTypes":["Ingress"]}]`
	}
	return "[]"
}

type storedTenant struct {
	Spec   spec `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func compareOwner(m *model, seen observed, name string) (fault, string) {
	state, owner := m.owners[name], seen[name]
	switch {
	case state.phase == absent && owner == nil:
		return "", ""
	case state.phase == absent:
		return ownerStuck, fmt.Sprintf(": %v %v", owner.GetFinalizers(), owner.Object["status"])
	case owner == nil:
		return fieldLost, " is gone"
	}
	var stored storedTenant
	text, err := owner.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err != nil || fmt.Sprint(stored.Spec) != fmt.Sprint(state.spec) {
		return fieldLost, fmt.Sprintf(" has %+v, not %+v (%v)", stored.Spec, state.spec, err)
	}
	if !state.selected {
		return "", ""
	}
	hasLeftovers := func(b bond) bool {
		return slices.ContainsFunc(slots, func(slot string) bool {
			id := childID{name, slot}
			return seen[id.name()] != nil && !m.wants(id) && m.children[id].bond == b
		})
	}
	current := stored.Status.ObservedGeneration == owner.GetGeneration()
	ready := current && meta.IsStatusConditionTrue(stored.Status.Conditions, "Ready")
	switch {
	case ready && hasLeftovers(owned):
		return readyTooSoon, ""
	case !current || !ready && !hasLeftovers(owned) && !hasLeftovers(unsure):
		return notReady, fmt.Sprintf(": %+v", stored.Status)
	}
	return "", ""
}
