package kube

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeleteVersion removes an object only if it is still exactly the one that the caller judged.
// Otherwise the error is a conflict. One that is already gone is no error.
func (c *Client) DeleteVersion(ctx context.Context, r Ref, judged *metav1.ObjectMeta) error {
	options, err := json.Marshal(metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &judged.UID, ResourceVersion: &judged.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil {
		return err
	}
	stored, err := c.do(ctx, c.request("DELETE", r).SetHeader("Content-Type", "application/json").Body(options), r)
	if err != nil && !IsNotFound(err) {
		return err
	}
	// An object with finalizers stays, and the caches should go on showing it.
	if err == nil && len(judged.Finalizers) > 0 && c.informers.WroteJSON(stored) == nil {
		return nil
	}
	c.informers.Deleted(r.Resource.GVK(), r.Namespace, r.Name, judged.UID)
	return nil
}

// TryCreate asks whether the server would create an object, and stores nothing. The server looks
// for an object of the same name last, so AlreadyExists says that nothing else is wrong with it.
func (c *Client) TryCreate(ctx context.Context, r Ref, manager string, body []byte) error {
	r.Name = ""
	request := c.request("POST", r).SetHeader("Content-Type", "application/json").Param("fieldManager", manager).Param("dryRun", "All")
	_, err := c.do(ctx, request.Body(body), r)
	return HideSecret(err, r, body)
}

// IsDenial reports whether a webhook refused a write, whatever status it chose.
func IsDenial(err error) bool { return isDenial(err) }
