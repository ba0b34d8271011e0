// Package policy holds the two handlers that every Go contender runs. pepr/module.js repeats them.
package policy

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Label is set to the Pod's name.
const Label = "example.com/admitted"

// Mutate sets Label and defaults allowPrivilegeEscalation in each container.
func Mutate(pod *corev1.Pod) {
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	pod.Labels[Label] = pod.Name
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if c.SecurityContext == nil {
				c.SecurityContext = &corev1.SecurityContext{}
			}
			if c.SecurityContext.AllowPrivilegeEscalation == nil {
				c.SecurityContext.AllowPrivilegeEscalation = new(false)
			}
		}
	}
}

// Objection returns the reason to refuse the Pod, or "".
func Objection(pod *corev1.Pod) string {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if strings.HasSuffix(c.Image, ":latest") {
				return fmt.Sprintf("container %s uses the latest tag", c.Name)
			}
			if s := c.SecurityContext; s != nil && s.Privileged != nil && *s.Privileged {
				return fmt.Sprintf("container %s is privileged", c.Name)
			}
		}
	}
	return ""
}
