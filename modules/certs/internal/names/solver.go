package names

import (
	"encoding/json"
	"maps"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

type solver struct {
	Selector *selector    `json:"selector,omitempty"`
	HTTP01   *httpSolver  `json:"http01,omitempty"`
	DNS01    *dnsSolver   `json:"dns01,omitempty"`
	Wait     api.Duration `json:"waitInsteadOfSelfCheck,omitempty"`
}

func solverOf(from api.Solver) (solver, error) {
	var s solver
	encoded, err := json.Marshal(from)
	if err != nil {
		return s, err
	}
	err = json.Unmarshal(encoded, &s)
	s.Wait = s.Wait.Normal()
	if s.DNS01 != nil {
		s.DNS01.Others = maps.Clone(from.DNS01)
		for _, known := range []string{"cnameStrategy", "cloudflare", "route53", "rfc2136", "webhook"} {
			delete(s.DNS01.Others, known)
		}
	}
	return s, err
}

type selector struct {
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
	DNSNames    []string          `json:"dnsNames,omitempty"`
	DNSZones    []string          `json:"dnsZones,omitempty"`
}

type httpSolver struct {
	Ingress *struct {
		ServiceType      string       `json:"serviceType,omitempty"`
		IngressClassName *string      `json:"ingressClassName,omitempty"`
		Class            *string      `json:"class,omitempty"`
		Name             string       `json:"name,omitempty"`
		PodTemplate      *podTemplate `json:"podTemplate,omitempty"`
		IngressTemplate  *struct {
			Metadata metadata `json:"metadata"`
		} `json:"ingressTemplate,omitempty"`
	} `json:"ingress,omitempty"`
	Route *struct {
		ServiceType string            `json:"serviceType,omitempty"`
		Labels      map[string]string `json:"labels,omitempty"`
		ParentRefs  []api.ParentRef   `json:"parentRefs,omitempty"`
		PodTemplate *podTemplate      `json:"podTemplate,omitempty"`
	} `json:"gatewayHTTPRoute,omitempty"`
}

type metadata struct {
	Annotations map[string]string `json:"annotations,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
}

type podTemplate struct {
	Metadata metadata    `json:"metadata"`
	Spec     api.PodSpec `json:"spec"`
}

type dnsSolver struct {
	CNAMEStrategy string `json:"cnameStrategy,omitempty"`
	Cloudflare    *struct {
		Email string            `json:"email,omitempty"`
		Key   *api.SecretKeyRef `json:"apiKeySecretRef,omitempty"`
		Token *api.SecretKeyRef `json:"apiTokenSecretRef,omitempty"`
	} `json:"cloudflare,omitempty"`
	Route53 *route53 `json:"route53,omitempty"`
	RFC2136 *struct {
		Nameserver string           `json:"nameserver"`
		Secret     api.SecretKeyRef `json:"tsigSecretSecretRef"`
		KeyName    string           `json:"tsigKeyName,omitempty"`
		Algorithm  string           `json:"tsigAlgorithm,omitempty"`
		Protocol   string           `json:"protocol,omitempty"`
	} `json:"rfc2136,omitempty"`
	Webhook *struct {
		Group  string          `json:"groupName"`
		Name   string          `json:"solverName"`
		Config json.RawMessage `json:"config,omitempty"`
	} `json:"webhook,omitempty"`
	// Others is what cert-manager 1.21 lacks, or an app's own provider. It is hashed so that an edit changes the name.
	// cert-manager replaces such a Challenge, within the same order.
	Others api.DNS01 `json:"others,omitempty"`
}

type route53 struct {
	Auth *struct {
		Kubernetes *struct {
			ServiceAccount *struct {
				Name      string   `json:"name"`
				Audiences []string `json:"audiences,omitempty"`
			} `json:"serviceAccountRef"`
		} `json:"kubernetes"`
	} `json:"auth,omitempty"`
	AccessKeyID    string            `json:"accessKeyID,omitempty"`
	AccessKeyIDRef *api.SecretKeyRef `json:"accessKeyIDSecretRef,omitempty"`
	SecretKeyRef   api.SecretKeyRef  `json:"secretAccessKeySecretRef"`
	Role           string            `json:"role,omitempty"`
	HostedZoneID   string            `json:"hostedZoneID,omitempty"`
	Region         string            `json:"region,omitempty"`
}
