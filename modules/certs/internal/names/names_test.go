package names

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// The expected names in this file are those that cert-manager 1.21.1 computes.

func TestAnOrdersNameTellsLongRequestNamesApart(t *testing.T) {
	long := strings.Repeat("a", 60)
	spec := api.OrderSpec{Request: []byte("ignored"), IssuerRef: api.IssuerRef{Name: "i"}, DNSNames: []string{"a.test"}, Duration: "2160h"}
	for _, c := range []struct{ request, want string }{
		{"web-1", "web-1-3431815112"},
		{long[:49] + "-1", long[:49] + "-1-3431815112"},
		{long[:51] + "-1", long[:51] + "-1566843357"},
		{long + "-1", long[:52] + "-3242392284"},
		{long + "-2", long[:52] + "-153884699"},
	} {
		got, err := Order(c.request, spec)
		if got != c.want || err != nil {
			t.Errorf("%s: got %s and %v, want %s", c.request, got, err, c.want)
		}
	}
}

func TestAChallengesNameCoversEveryKindOfSolver(t *testing.T) {
	for _, c := range []struct{ want, solver string }{
		{"o-568956724", `{"dns01":{"cnameStrategy":"Follow","route53":{"region":"eu-west-1","role":"r","hostedZoneID":"Z"}}}`},
		{"o-1763415394", `{"dns01":{"cloudflare":{"apiTokenSecretRef":{"name":"cf","key":"token"}}},"selector":{"dnsZones":["test"]}}`},
		{"o-178151083", `{"dns01":{"webhook":{"groupName":"g.test","solverName":"s","config":{"a":[1.5,"<"],"z":{}}}}}`},
		{"o-2988305169", `{"dns01":{"rfc2136":{"nameserver":"ns.test"}},"waitInsteadOfSelfCheck":"90s"}`},
		{"o-3905858590", `{"http01":{"ingress":{"class":"","ingressTemplate":{"metadata":{"labels":{"a":"b"}}}}}}`},
		{"o-307134044", `{"http01":{"ingress":{"podTemplate":{"spec":{"resources":{"limits":{"cpu":"0.5"}}}}}}}`},
		{"o-2137789240", `{"http01":{"gatewayHTTPRoute":{"parentRefs":[{"group":"","name":"g","port":80}]}}}`},
	} {
		spec := api.ChallengeSpec{DNSName: "a.test", Token: "t", Key: "ignored"}
		if err := json.Unmarshal([]byte(c.solver), &spec.Solver); err != nil {
			t.Fatal(err)
		}
		got, err := Challenge("o", spec)
		if got != c.want || err != nil {
			t.Errorf("%s: got %s and %v, want %s", c.solver, got, err, c.want)
		}
	}
}
