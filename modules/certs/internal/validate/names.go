package validate

import (
	"net"
	"net/mail"
	"net/url"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// names refuses, beyond what cert-manager does, only names that no certificate can hold.
func (r *Report) names(spec *field.Path, s *api.CertificateSpec) {
	count := len(s.DNSNames) + len(s.IPAddresses) + len(s.URIs) + len(s.EmailAddresses) + len(s.OtherNames)
	if count > maxNames {
		r.add(field.TooMany(spec.Child("dnsNames"), count, maxNames))
		return
	}
	if commonName, valid := r.subject(spec, s); valid && count == 0 && commonName == "" {
		r.add(field.Required(spec.Child("dnsNames"),
			"set at least one of commonName, dnsNames, ipAddresses, uris, emailAddresses and otherNames"))
	}
	r.ascii(spec.Child("dnsNames"), s.DNSNames)
	r.ascii(spec.Child("uris"), s.URIs)
	r.ascii(spec.Child("emailAddresses"), s.EmailAddresses)
	for i, ip := range s.IPAddresses {
		if net.ParseIP(ip) == nil {
			r.add(field.Invalid(spec.Child("ipAddresses").Index(i), ip, "must be an IP address"))
		}
	}
	for i, uri := range s.URIs {
		if _, err := url.Parse(uri); err != nil {
			r.add(field.Invalid(spec.Child("uris").Index(i), uri, "must be a URI"))
		}
	}
	for i, email := range s.EmailAddresses {
		if parsed, err := mail.ParseAddress(email); err != nil || parsed.Address != email {
			r.add(field.Invalid(spec.Child("emailAddresses").Index(i), email, "must be a bare email address"))
		}
	}
	for i, name := range s.OtherNames {
		path := spec.Child("otherNames").Index(i)
		r.require(path.Child("utf8Value"), name.UTF8Value)
		if _, err := pki.ParseOID(name.OID); err != nil {
			r.add(field.Invalid(path.Child("oid"), name.OID, "must be a dotted object identifier"))
		}
	}
}

// subject returns the common name, wherever the spec gives it.
func (r *Report) subject(spec *field.Path, s *api.CertificateSpec) (commonName string, valid bool) {
	path := spec.Child("commonName")
	if s.LiteralSubject != "" {
		path = spec.Child("literalSubject")
		if s.CommonName != "" || !equality.Semantic.DeepEqual(s.Subject, api.Subject{}) {
			r.add(field.Forbidden(path, "may not be set together with commonName or subject"))
		}
	}
	subject, err := pki.Subject(s)
	if err != nil {
		r.add(field.Invalid(path, s.LiteralSubject, err.Error()))
		return "", false
	}
	commonName = pki.CommonName(subject)
	if len(commonName) > 64 {
		r.add(field.Invalid(path, commonName, "a common name may have at most 64 bytes"))
	}
	return commonName, true
}

func (r *Report) constraints(path *field.Path, s *api.CertificateSpec) {
	constraints := s.NameConstraints
	if constraints == nil {
		return
	}
	if !s.IsCA {
		r.add(field.Forbidden(path, "needs isCA"))
	}
	if constraints.Permitted == nil && constraints.Excluded == nil {
		r.add(field.Required(path, "set permitted or excluded"))
	}
	r.ranges(path.Child("permitted"), constraints.Permitted)
	r.ranges(path.Child("excluded"), constraints.Excluded)
}

func (r *Report) ranges(path *field.Path, ranges *api.NameRanges) {
	if ranges == nil {
		return
	}
	r.ascii(path.Child("dnsDomains"), ranges.DNSDomains)
	r.ascii(path.Child("emailAddresses"), ranges.EmailAddresses)
	r.ascii(path.Child("uriDomains"), ranges.URIDomains)
	for i, text := range ranges.IPRanges {
		if _, _, err := net.ParseCIDR(text); err != nil {
			r.add(field.Invalid(path.Child("ipRanges").Index(i), text, "must be a range such as 10.0.0.0/8"))
		}
	}
}

func (r *Report) ascii(path *field.Path, names []string) {
	for i, name := range names {
		if strings.ContainsFunc(name, func(c rune) bool { return c > unicode.MaxASCII }) {
			r.add(field.Invalid(path.Index(i), name, "must be ASCII; write an international domain name in Punycode"))
		}
	}
}
