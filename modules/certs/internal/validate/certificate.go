// Package validate finds what is wrong with a spec, and what in it is not supported.
package validate

import (
	"maps"
	"net"
	"net/mail"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

const (
	maxNames       = 1000
	minDuration    = time.Hour
	minRenewBefore = 5 * time.Minute
)

// Report is the verdict on one object.
type Report struct {
	// Invalid is refused at admission.
	Invalid field.ErrorList
	// Unsupported is admitted, and shown in status. Each entry starts with a field's path.
	Unsupported []string
}

// Problem joins everything in the report, and is "" for a clean one.
func (r Report) Problem() string {
	var parts []string
	for _, err := range r.Invalid {
		parts = append(parts, err.Error())
	}
	return strings.Join(append(parts, r.Unsupported...), "; ")
}

func (r *Report) add(errs ...*field.Error) { r.Invalid = append(r.Invalid, errs...) }

func (r *Report) unknown(prefix string, paths []string) {
	for _, path := range paths {
		r.Unsupported = append(r.Unsupported, prefix+"."+path+" is not supported")
	}
}

func (r *Report) malformed(m api.Misfits) bool {
	if m.Problem != "" {
		r.add(field.Invalid(field.NewPath(strings.TrimSuffix("spec."+m.Malformed, ".")), field.OmitValueType{}, m.Problem))
	}
	return m.Problem != ""
}

func (r *Report) require(path *field.Path, value string) bool {
	if value == "" {
		r.add(field.Required(path, ""))
	}
	return value != ""
}

func (r *Report) name(path *field.Path, value string) {
	if problems := validation.IsDNS1123Subdomain(value); r.require(path, value) && len(problems) > 0 {
		r.add(field.Invalid(path, value, problems[0]))
	}
}

// oneOf lets an empty value pass.
func (r *Report) oneOf(path *field.Path, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		r.add(field.NotSupported(path, value, allowed))
	}
}

func (r *Report) duration(path *field.Path, value api.Duration, least time.Duration) {
	switch d, err := time.ParseDuration(string(value)); {
	case value == "":
	case err != nil:
		r.add(field.Invalid(path, string(value), `must be a duration in h, m or s, such as "2160h"`))
	case d < least:
		r.add(field.Invalid(path, string(value), "must be at least "+least.String()))
	}
}

func (r *Report) metadata(path *field.Path, m api.Metadata) {
	r.add(metavalidation.ValidateLabels(m.Labels, path.Child("labels"))...)
	r.add(apivalidation.ValidateAnnotations(m.Annotations, path.Child("annotations"))...)
}

func (r *Report) issuerRef(path *field.Path, ref api.IssuerRef) {
	r.require(path.Child("name"), ref.Name)
	if !ref.External() && ref.Full().Kind != api.IssuerKind && ref.Kind != api.ClusterIssuerKind {
		r.add(field.Invalid(path.Child("kind"), ref.Kind, "must be Issuer or ClusterIssuer; for an external issuer, also set group"))
	}
}

func (r *Report) usages(path *field.Path, usages []string) {
	for i, usage := range usages {
		if !slices.Contains(pki.UsageNames(), usage) {
			r.add(field.NotSupported(path.Index(i), usage, pki.UsageNames()))
		}
	}
}

// Certificate checks a Certificate's spec.
func Certificate(s *api.CertificateSpec) Report {
	var r Report
	spec := field.NewPath("spec")
	if r.malformed(s.Misfits) {
		return r
	}
	r.unknown("spec", s.Unknown)
	r.name(spec.Child("secretName"), s.SecretName)
	r.issuerRef(spec.Child("issuerRef"), s.IssuerRef)
	r.names(spec, s)
	r.lifetime(spec, s)
	r.key(spec, s)
	r.usages(spec.Child("usages"), s.Usages)
	r.outputs(spec, s)
	if n := s.RevisionHistoryLimit; n != nil && *n < 1 {
		r.add(field.Invalid(spec.Child("revisionHistoryLimit"), *n, "must be at least 1"))
	}
	return r
}

func (r *Report) names(spec *field.Path, s *api.CertificateSpec) {
	count := len(s.DNSNames) + len(s.IPAddresses) + len(s.URIs) + len(s.EmailAddresses)
	if count > maxNames {
		r.add(field.TooMany(spec.Child("dnsNames"), count, maxNames))
		return
	}
	if count == 0 && s.CommonName == "" && !slices.Contains(s.Unknown, "literalSubject") && !slices.Contains(s.Unknown, "otherNames") {
		r.add(field.Required(spec.Child("dnsNames"), "set at least one of commonName, dnsNames, ipAddresses, uris and emailAddresses"))
	}
	if len(s.CommonName) > 64 {
		r.add(field.TooLong(spec.Child("commonName"), "", 64))
	}
	for i, name := range s.DNSNames {
		if name == "" || len(name) > 253 || !ascii(name) {
			r.add(field.Invalid(spec.Child("dnsNames").Index(i), name, "must be 1 to 253 printable ASCII characters; write an international name in Punycode"))
		}
	}
	for i, ip := range s.IPAddresses {
		if net.ParseIP(ip) == nil {
			r.add(field.Invalid(spec.Child("ipAddresses").Index(i), ip, "must be an IP address"))
		}
	}
	for i, uri := range s.URIs {
		if _, err := url.Parse(uri); err != nil || uri == "" || !ascii(uri) {
			r.add(field.Invalid(spec.Child("uris").Index(i), uri, "must be a URI in ASCII"))
		}
	}
	for i, email := range s.EmailAddresses {
		if parsed, err := mail.ParseAddress(email); err != nil || parsed.Address != email || !ascii(email) {
			r.add(field.Invalid(spec.Child("emailAddresses").Index(i), email, "must be a bare email address in ASCII"))
		}
	}
}

func ascii(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c > unicode.MaxASCII || unicode.IsControl(c) })
}

func (r *Report) lifetime(spec *field.Path, s *api.CertificateSpec) {
	r.duration(spec.Child("duration"), s.Duration, minDuration)
	r.duration(spec.Child("renewBefore"), s.RenewBefore, minRenewBefore)
	r.oneOf(spec.Child("renewal", "policy"), s.Renewal.Policy, "RenewBefore", "Disabled")
	lifetime := s.Duration.Or(api.DefaultDuration)
	if s.RenewBefore != "" && s.RenewBefore.Or(0) >= lifetime {
		r.add(field.Invalid(spec.Child("renewBefore"), string(s.RenewBefore), "must be less than the duration, "+lifetime.String()))
	}
	switch percent, path := s.RenewBeforePercentage, spec.Child("renewBeforePercentage"); {
	case percent == nil:
	case s.RenewBefore != "":
		r.add(field.Forbidden(path, "may not be set together with renewBefore"))
	case *percent < 1 || *percent > 99:
		r.add(field.Invalid(path, *percent, "must be from 1 to 99"))
	case lifetime/100*time.Duration(*percent) < minRenewBefore:
		r.add(field.Invalid(path, *percent, "must leave at least "+minRenewBefore.String()+" for the renewal"))
	}
}

func (r *Report) key(spec *field.Path, s *api.CertificateSpec) {
	path := spec.Child("privateKey")
	r.oneOf(path.Child("algorithm"), s.PrivateKey.Algorithm, api.RSA, api.ECDSA, api.Ed25519)
	r.oneOf(path.Child("encoding"), s.PrivateKey.Encoding, "PKCS1", "PKCS8")
	r.oneOf(path.Child("rotationPolicy"), s.PrivateKey.RotationPolicy, "Never", "Always")
	algorithm, size := s.PrivateKey.Shape()
	if algorithm == api.RSA && (size < 2048 || size > 8192) {
		r.add(field.Invalid(path.Child("size"), size, "must be from 2048 to 8192 for RSA"))
	}
	if algorithm == api.ECDSA && size != 256 && size != 384 && size != 521 {
		r.add(field.Invalid(path.Child("size"), size, "must be 256, 384 or 521 for ECDSA"))
	}
	r.oneOf(spec.Child("signatureAlgorithm"), s.SignatureAlgorithm, pki.SignatureNames(algorithm)...)
}

func (r *Report) outputs(spec *field.Path, s *api.CertificateSpec) {
	r.metadata(spec.Child("secretTemplate"), s.SecretTemplate)
	for _, key := range slices.Sorted(maps.Keys(s.SecretTemplate.Annotations)) {
		if strings.HasPrefix(key, api.Group+"/") && key != api.AllowDirectInjection {
			r.add(field.Forbidden(spec.Child("secretTemplate", "annotations").Key(key), "annotations under cert-manager.io/ are reserved"))
		}
	}
	for i, format := range s.AdditionalOutputFormats {
		path := spec.Child("additionalOutputFormats").Index(i).Child("type")
		r.require(path, format.Type)
		r.oneOf(path, format.Type, "DER", "CombinedPEM")
		if slices.Index(s.AdditionalOutputFormats, format) < i {
			r.add(field.Duplicate(path, format.Type))
		}
	}
	if store := s.Keystores.JKS; store != nil {
		r.keystore(spec.Child("keystores", "jks"), store.Keystore)
		if len(store.Alias) > 255 {
			r.add(field.TooLong(spec.Child("keystores", "jks", "alias"), "", 255))
		}
	}
	if store := s.Keystores.PKCS12; store != nil {
		r.keystore(spec.Child("keystores", "pkcs12"), store.Keystore)
		r.oneOf(spec.Child("keystores", "pkcs12", "profile"), store.Profile, "LegacyRC2", "LegacyDES", "Modern2023", "Modern2026")
	}
}

func (r *Report) keystore(path *field.Path, store api.Keystore) {
	switch literal, referred := store.Password != nil, store.PasswordSecretRef.Name != ""; {
	case literal && referred:
		r.add(field.Forbidden(path.Child("password"), "may not be set together with passwordSecretRef"))
	case literal:
		r.require(path.Child("password"), *store.Password)
	case referred:
		r.name(path.Child("passwordSecretRef", "name"), store.PasswordSecretRef.Name)
	case store.Create:
		r.add(field.Required(path.Child("passwordSecretRef"), "set it or password"))
	}
}

// Request checks a CertificateRequest's spec.
func Request(s *api.RequestSpec) Report {
	var r Report
	spec := field.NewPath("spec")
	r.issuerRef(spec.Child("issuerRef"), s.IssuerRef)
	r.usages(spec.Child("usages"), s.Usages)
	r.duration(spec.Child("duration"), s.Duration, time.Second)
	if _, err := pki.ParseCSR(s.Request); err != nil {
		r.add(field.Invalid(spec.Child("request"), field.OmitValueType{}, err.Error()))
	}
	return r
}
