package pki

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// The extensions that say what a key may be used for.
const (
	keyUsageID         = "2.5.29.15"
	basicConstraintsID = "2.5.29.19"
	extendedUsageID    = "2.5.29.37"
)

// A usage is a bit of the key usage, or an extended usage with its object identifier.
type usage struct {
	name     string
	bit      x509.KeyUsage
	extended string
}

var usages = []usage{
	{name: "signing", bit: x509.KeyUsageDigitalSignature},
	{name: "digital signature", bit: x509.KeyUsageDigitalSignature},
	{name: "content commitment", bit: x509.KeyUsageContentCommitment},
	{name: "key encipherment", bit: x509.KeyUsageKeyEncipherment},
	{name: "key agreement", bit: x509.KeyUsageKeyAgreement},
	{name: "data encipherment", bit: x509.KeyUsageDataEncipherment},
	{name: "cert sign", bit: x509.KeyUsageCertSign},
	{name: "crl sign", bit: x509.KeyUsageCRLSign},
	{name: "encipher only", bit: x509.KeyUsageEncipherOnly},
	{name: "decipher only", bit: x509.KeyUsageDecipherOnly},
	{name: "any", extended: "2.5.29.37.0"},
	{name: "server auth", extended: "1.3.6.1.5.5.7.3.1"},
	{name: "client auth", extended: "1.3.6.1.5.5.7.3.2"},
	{name: "code signing", extended: "1.3.6.1.5.5.7.3.3"},
	{name: "email protection", extended: "1.3.6.1.5.5.7.3.4"},
	{name: "s/mime", extended: "1.3.6.1.5.5.7.3.4"},
	{name: "ipsec end system", extended: "1.3.6.1.5.5.7.3.5"},
	{name: "ipsec tunnel", extended: "1.3.6.1.5.5.7.3.6"},
	{name: "ipsec user", extended: "1.3.6.1.5.5.7.3.7"},
	{name: "timestamping", extended: "1.3.6.1.5.5.7.3.8"},
	{name: "ocsp signing", extended: "1.3.6.1.5.5.7.3.9"},
	{name: "microsoft sgc", extended: "1.3.6.1.4.1.311.10.3.3"},
	{name: "netscape sgc", extended: "2.16.840.1.113730.4.1"},
}

// DefaultUsages are those of a spec that names none.
func DefaultUsages() []string { return []string{"digital signature", "key encipherment"} }

// UsageNames returns every usage that a spec may name.
func UsageNames() []string {
	names := make([]string, len(usages))
	for i, u := range usages {
		names[i] = u.name
	}
	return names
}

// usagesOf keeps the order and the repeats of extended usages, because cert-manager refuses a request in which they differ from its spec.
func usagesOf(names []string, isCA bool) (key x509.KeyUsage, extended []asn1.ObjectIdentifier) {
	if len(names) == 0 {
		names = DefaultUsages()
	}
	if isCA {
		key = x509.KeyUsageCertSign
	}
	for _, name := range names {
		i := slices.IndexFunc(usages, func(u usage) bool { return u.name == name })
		if i < 0 {
			continue
		}
		key |= usages[i].bit
		if usages[i].extended != "" {
			extended = append(extended, oid(usages[i].extended))
		}
	}
	return key, extended
}

func oid(dotted string) (id asn1.ObjectIdentifier) {
	for part := range strings.SplitSeq(dotted, ".") {
		n, _ := strconv.Atoi(part)
		id = append(id, n)
	}
	return id
}

// usageExtensions encodes what x509 only does for certificates, for a signing request.
func usageExtensions(names []string, isCA bool) ([]pkix.Extension, error) {
	var extensions []pkix.Extension
	key, extended := usagesOf(names, isCA)
	if key != 0 {
		length := bits.Len(uint(key))
		octets := []byte{bits.Reverse8(byte(key)), bits.Reverse8(byte(key >> 8))}
		value, err := asn1.Marshal(asn1.BitString{Bytes: octets[:(length+7)/8], BitLength: length})
		if err != nil {
			return nil, err
		}
		extensions = append(extensions, pkix.Extension{Id: oid(keyUsageID), Critical: true, Value: value})
	}
	if len(extended) > 0 {
		value, err := asn1.Marshal(extended)
		if err != nil {
			return nil, err
		}
		extensions = append(extensions, pkix.Extension{Id: oid(extendedUsageID), Value: value})
	}
	return extensions, nil
}

// CheckUsages reports a signing request that asks for other rights than the spec around it. An approver
// judges the spec, but an external issuer may pass the request on as it is.
func CheckUsages(spec *api.RequestSpec, csr *x509.CertificateRequest) error {
	var constraints struct {
		IsCA bool `asn1:"optional"`
	}
	has, err := decodeExtension(csr, basicConstraintsID, &constraints)
	if err != nil || has && constraints.IsCA != spec.IsCA {
		return errors.New("its basic constraints differ from spec.isCA")
	}
	var flags asn1.BitString
	var extended []asn1.ObjectIdentifier
	hasKey, keyErr := decodeExtension(csr, keyUsageID, &flags)
	hasExtended, extendedErr := decodeExtension(csr, extendedUsageID, &extended)
	if !hasKey && !hasExtended {
		return nil
	}
	var key x509.KeyUsage
	for bit := range bits.Len(uint(x509.KeyUsageDecipherOnly)) {
		key |= x509.KeyUsage(flags.At(bit) << bit)
	}
	wantKey, wantExtended := usagesOf(spec.Usages, spec.IsCA)
	if keyErr != nil || extendedErr != nil || key != wantKey || !sameSet(Strings(extended), Strings(wantExtended)) {
		return errors.New("its key usages differ from spec.usages")
	}
	return nil
}

func decodeExtension[T any](csr *x509.CertificateRequest, id string, into *T) (has bool, err error) {
	value := extensionOf(csr, id)
	if value == nil {
		return false, nil
	}
	_, err = asn1.Unmarshal(value, into)
	return true, err
}

// signatureFor gives a long RSA key a digest to match, as cert-manager does. For other keys, x509 chooses alike.
func signatureFor(key crypto.Signer) x509.SignatureAlgorithm {
	public, isRSA := key.Public().(*rsa.PublicKey)
	switch {
	case isRSA && public.Size() >= 4096/8:
		return x509.SHA512WithRSA
	case isRSA && public.Size() >= 3072/8:
		return x509.SHA384WithRSA
	}
	return x509.UnknownSignatureAlgorithm
}

var signatures = []struct {
	name, key string
	algorithm x509.SignatureAlgorithm
}{
	{"SHA256WithRSA", api.RSA, x509.SHA256WithRSA},
	{"SHA384WithRSA", api.RSA, x509.SHA384WithRSA},
	{"SHA512WithRSA", api.RSA, x509.SHA512WithRSA},
	{"ECDSAWithSHA256", api.ECDSA, x509.ECDSAWithSHA256},
	{"ECDSAWithSHA384", api.ECDSA, x509.ECDSAWithSHA384},
	{"ECDSAWithSHA512", api.ECDSA, x509.ECDSAWithSHA512},
	{"PureEd25519", api.Ed25519, x509.PureEd25519},
}

// SignatureNames returns the signature algorithms that go with a key algorithm.
func SignatureNames(key string) (names []string) {
	for _, s := range signatures {
		if s.key == key {
			names = append(names, s.name)
		}
	}
	return names
}

// signatureOf leaves the choice to x509 for an empty name.
func signatureOf(name string) x509.SignatureAlgorithm {
	for _, s := range signatures {
		if s.name == name {
			return s.algorithm
		}
	}
	return x509.UnknownSignatureAlgorithm
}
