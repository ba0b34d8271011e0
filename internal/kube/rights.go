package kube

import (
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ExplainRights rewords the API server's refusal of a write for want of a right that cannot be derived,
// so that it says which declaration grants it. It changes the error in place, and returns it.
func ExplainRights(err error, r Ref) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || !apierrors.IsForbidden(err) || isDenial(err) {
		return err
	}
	// The advice goes first: the server's list of missing rights can be longer than a condition may be.
	if advice := adviceOnRights(status.ErrStatus.Message, r); advice != "" {
		status.ErrStatus.Message = advice + ": " + status.ErrStatus.Message
	}
	return err
}

func adviceOnRights(message string, r Ref) string {
	escalates := strings.Contains(message, "attempting to grant RBAC permissions not currently held")
	switch {
	case escalates && strings.HasSuffix(r.Resource.Plural, "bindings"):
		return "the app may not bind this role; name it in the handle's option pintle.BindClusterRoles or pintle.BindRoles"
	case escalates:
		return "the role has rights that the app lacks; give Capability.Grant the same rules, or the verb escalate on this role"
	case strings.Contains(message, "cannot set an ownerRef on a resource you can't delete"):
		return "changing an owner reference takes the right to delete " + r.Resource.String() +
			"; add it with pintle.Permit(pintle.DeleteObjects) or Capability.Grant"
	case strings.Contains(message, "refers to a resource you can't set finalizers on"):
		return "blockOwnerDeletion takes the verb update on the owner's subresource finalizers; add it with Capability.Grant"
	}
	return ""
}
