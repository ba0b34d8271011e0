package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GatewayGroup is the group of the Gateway API. The types below have only the fields in use.
const GatewayGroup = "gateway.networking.k8s.io"

type Gateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              GatewaySpec `json:"spec"`
}

type GatewaySpec struct {
	Listeners []Listener `json:"listeners,omitempty"`
}

type Listener struct {
	Name     string      `json:"name"`
	Hostname string      `json:"hostname,omitempty"`
	Protocol string      `json:"protocol"`
	TLS      ListenerTLS `json:"tls,omitzero"`
}

type ListenerTLS struct {
	Mode            string      `json:"mode,omitempty"`
	CertificateRefs []ParentRef `json:"certificateRefs,omitempty"`
}

// ParentRef refers to a Gateway, a Service or a Secret.
type ParentRef struct {
	Group       *string `json:"group,omitempty"`
	Kind        string  `json:"kind,omitempty"`
	Namespace   string  `json:"namespace,omitempty"`
	Name        string  `json:"name"`
	SectionName string  `json:"sectionName,omitempty"`
	Port        int32   `json:"port,omitempty"`
}

type HTTPRoute struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              RouteSpec `json:"spec"`
}

type RouteSpec struct {
	ParentRefs []ParentRef `json:"parentRefs,omitempty"`
	Hostnames  []string    `json:"hostnames,omitempty"`
	Rules      []RouteRule `json:"rules,omitempty"`
}

type RouteRule struct {
	Matches     []RouteMatch   `json:"matches,omitempty"`
	BackendRefs []RouteBackend `json:"backendRefs,omitempty"`
}

type RouteMatch struct {
	Path RoutePath `json:"path"`
}

type RoutePath struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

// RouteBackend spells out the defaults, so that a stored route compares equal.
type RouteBackend struct {
	Group  string `json:"group"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Port   int32  `json:"port"`
	Weight int32  `json:"weight"`
}
