package shim

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// followKey is absent on a Certificate that cert-manager derived. It is followAll once every field follows
// the annotations, and otherwise a digest of the values that are held back.
const (
	followKey = "certs.pintle.dev/follows"
	followAll = "all"
)

// Change is what Update did.
type Change struct {
	// Fields of the spec that were set.
	Fields []string
	// Held are fields that differ because cert-manager ignored an edit. Setting them could issue a
	// certificate on the day of the switch, so they wait for the next edit of one of their annotations.
	Held []string
	// Metadata says that labels or annotations were set.
	Metadata bool
}

func follow[T any](changed *[]string, name string, have *T, want T) {
	if !equality.Semantic.DeepEqual(*have, want) {
		*have, *changed = want, append(*changed, "spec."+name)
	}
}

func followDuration(changed *[]string, name string, have *api.Duration, want api.Duration) {
	if have.Or(0) != want.Or(0) {
		follow(changed, name, have, want)
	}
}

// followDormant sets the fields whose annotations cert-manager reads only when it creates a Certificate.
func followDormant(have, want *api.CertificateSpec) (changed []string) {
	follow(&changed, "usages", &have.Usages, want.Usages)
	follow(&changed, "ipAddresses", &have.IPAddresses, want.IPAddresses)
	follow(&changed, "emailAddresses", &have.EmailAddresses, want.EmailAddresses)
	follow(&changed, "uris", &have.URIs, want.URIs)
	follow(&changed, "subject", &have.Subject, want.Subject)
	follow(&changed, "secretTemplate", &have.SecretTemplate, want.SecretTemplate)
	follow(&changed, "renewBeforePercentage", &have.RenewBeforePercentage, want.RenewBeforePercentage)
	if have.IssuerRef.Full().Group != want.IssuerRef.Full().Group {
		follow(&changed, "issuerRef.group", &have.IssuerRef.Group, want.IssuerRef.Group)
	}
	return changed
}

// Update brings an existing Certificate in line with a derived one. Fields that no annotation stands for stay.
func Update(existing, derived *api.Certificate) Change {
	var c Change
	have, want := &existing.Spec, &derived.Spec
	follow(&c.Fields, "secretName", &have.SecretName, want.SecretName)
	follow(&c.Fields, "commonName", &have.CommonName, want.CommonName)
	follow(&c.Fields, "dnsNames", &have.DNSNames, want.DNSNames)
	follow(&c.Fields, "privateKey", &have.PrivateKey, want.PrivateKey)
	follow(&c.Fields, "revisionHistoryLimit", &have.RevisionHistoryLimit, want.RevisionHistoryLimit)
	follow(&c.Fields, "issuerRef.name", &have.IssuerRef.Name, want.IssuerRef.Name)
	if have.IssuerRef.Full().Kind != want.IssuerRef.Full().Kind {
		follow(&c.Fields, "issuerRef.kind", &have.IssuerRef.Kind, want.IssuerRef.Kind)
	}
	followDuration(&c.Fields, "duration", &have.Duration, want.Duration)
	followDuration(&c.Fields, "renewBefore", &have.RenewBefore, want.RenewBefore)

	var dormant api.CertificateSpec
	followDormant(&dormant, want)
	encoded, _ := json.Marshal(dormant) // it has nothing that can fail
	mark := fmt.Sprintf("held-%.8x", sha256.Sum256(encoded))
	if was := existing.Annotations[followKey]; was == "" || was == mark {
		c.Held = followDormant(new(*have), want)
	} else {
		c.Fields = append(c.Fields, followDormant(have, want)...)
	}

	notes := maps.Clone(derived.Annotations)
	if len(c.Held) > 0 {
		notes[followKey] = mark
	}
	for key, value := range existing.Annotations {
		switch key {
		case followKey, api.IssueTemporary, api.OverrideIngressName, api.OverrideIngressClass, api.OverrideIngressClassName, api.ParentRefName, api.ParentRefKind:
		default:
			notes[key] = value
		}
	}
	c.Metadata = !maps.Equal(notes, existing.Annotations) || !maps.Equal(derived.Labels, existing.Labels)
	existing.Annotations, existing.Labels = notes, maps.Clone(derived.Labels)
	return c
}
