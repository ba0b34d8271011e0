package podsecurity

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
)

// fillDefaults sets what the restricted level demands and the Pod left unset. It overrides
// nothing, and sets nothing that the API server or the kubelet would refuse beside what is there.
func fillDefaults(spec *corev1.PodSpec) {
	if spec.SecurityContext == nil {
		spec.SecurityContext = &corev1.PodSecurityContext{}
	}
	pod, containers := spec.SecurityContext, pintle.Containers(spec)
	asksForRoot := isRoot(pod.RunAsUser) || slices.ContainsFunc(containers, func(c *corev1.Container) bool {
		return c.SecurityContext != nil && isRoot(c.SecurityContext.RunAsUser)
	})
	rootIsAllowed := spec.HostUsers != nil && !*spec.HostUsers
	if pod.RunAsNonRoot == nil && !asksForRoot && !rootIsAllowed {
		pod.RunAsNonRoot = new(true)
	}
	if spec.OS != nil && spec.OS.Name == corev1.Windows {
		return
	}
	if pod.SeccompProfile == nil {
		pod.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	for _, c := range containers {
		if c.SecurityContext == nil {
			c.SecurityContext = &corev1.SecurityContext{}
		}
		fillContainer(c.SecurityContext)
	}
}

func isRoot(user *int64) bool { return user != nil && *user == 0 }

func fillContainer(s *corev1.SecurityContext) {
	if s.Privileged != nil && *s.Privileged {
		return
	}
	if s.Capabilities == nil {
		s.Capabilities = &corev1.Capabilities{}
	}
	if len(s.Capabilities.Drop) == 0 {
		s.Capabilities.Drop = []corev1.Capability{"ALL"}
	}
	isAdmin := slices.Contains(s.Capabilities.Add, "SYS_ADMIN") || slices.Contains(s.Capabilities.Add, "CAP_SYS_ADMIN")
	if s.AllowPrivilegeEscalation == nil && !isAdmin {
		s.AllowPrivilegeEscalation = new(false)
	}
}
