package pki

import (
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	mathbig "math/big"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

func requestFor(t *testing.T, members string) (*api.CertificateSpec, *x509.CertificateRequest) {
	t.Helper()
	spec := new(api.CertificateSpec)
	if err := yaml.Unmarshal([]byte("{"+members+"}"), spec); err != nil {
		t.Fatal(err)
	}
	return spec, must(ReadCSR(must(NewCSR(spec, must(NewKey(api.PrivateKey{Algorithm: api.ECDSA}))))))
}

func TestALiteralSubjectIsEncodedInReverse(t *testing.T) {
	_, csr := requestFor(t, `literalSubject: 'CN=a\, b+UID=7, 1.2.3=x,DC=test'`)
	var subject pkix.RDNSequence
	must(asn1.Unmarshal(csr.RawSubject, &subject))
	var got []string
	for _, set := range subject {
		got = append(got, fmt.Sprint([]pkix.AttributeTypeAndValue(set)))
	}
	want := []string{"[{0.9.2342.19200300.100.1.25 test}]", "[{1.2.3 x}]", "[{2.5.4.3 a, b} {0.9.2342.19200300.100.1.1 7}]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyTheEditsThatCertManagerNoticesCallForAnIssuance(t *testing.T) {
	const one, two = "{oid: 1.2.3, utf8Value: a}", "{oid: 1.2.4, utf8Value: é}"
	_, csr := requestFor(t, "literalSubject: 'CN=a,O=b', otherNames: ["+one+", "+two+"], "+
		"nameConstraints: {permitted: {dnsDomains: [a.test]}}")
	for edited, want := range map[string]string{
		"literalSubject: 'CN=a, O=b', otherNames: [" + two + ", " + one + "]":        "",
		"literalSubject: 'CN=a,O=b', nameConstraints: {excluded: {dnsDomains: [b]}}": "",
		"literalSubject: 'O=b,CN=a'":                            "spec.literalSubject",
		"literalSubject: 'CN=a,O=b', otherNames: [" + one + "]": "spec.otherNames",
	} {
		spec, _ := requestFor(t, edited)
		if got := strings.Join(RequestDiffers(spec, &api.RequestSpec{}, csr), " "); got != want {
			t.Errorf("%s: got %q, want %q", edited, got, want)
		}
	}
}

func TestARequestMayNotAskForMoreThanItsSpecShows(t *testing.T) {
	spec, csr := requestFor(t, "commonName: a, usages: [client auth, decipher only, server auth]")
	if got := fmt.Sprintf("%x", extensionOf(csr, extendedUsageID)); got != "301406082b0601050507030206082b06010505070301" {
		t.Errorf("the extended usages are not in the spec's order: %s", got)
	}
	if err := CheckUsages(&api.RequestSpec{Usages: spec.Usages}, csr); err != nil {
		t.Error(err)
	}
	for _, shown := range []api.RequestSpec{{}, {Usages: spec.Usages[:2]}, {Usages: spec.Usages, IsCA: true}} {
		if CheckUsages(&shown, csr) == nil {
			t.Errorf("it passes as %+v", shown)
		}
	}
	asksForCA := &x509.CertificateRequest{Extensions: []pkix.Extension{{Id: oid(basicConstraintsID), Value: []byte{0x30, 3, 1, 1, 0xff}}}}
	if CheckUsages(&api.RequestSpec{}, asksForCA) == nil || CheckUsages(&api.RequestSpec{IsCA: true}, asksForCA) != nil {
		t.Error("its basic constraints are not held to spec.isCA")
	}
}

func TestALongRSAKeySignsWithALongerDigest(t *testing.T) {
	for size, want := range map[int]x509.SignatureAlgorithm{2048: 0, 3072: x509.SHA384WithRSA, 4096: x509.SHA512WithRSA} {
		key := new(rsa.PrivateKey)
		key.N = new(mathbig.Int).SetBit(new(mathbig.Int), size-1, 1)
		if got := signatureFor(key); got != want {
			t.Errorf("%d bits: got %v", size, got)
		}
	}
}

func TestAJKSKeepsTheWayInWhichItsWriterReadThePassword(t *testing.T) {
	byCharacters, byBytes := JKS{Password: "tëst"}, JKS{Password: "tÃ«st"}
	for _, writer := range []JKS{byCharacters, byBytes} {
		if got := byCharacters.Like(must(writer.Truststore(nil))); got != writer {
			t.Errorf("a store of %q is continued as %q", writer.Password, got.Password)
		}
	}
	if byCharacters.Like(nil) != byCharacters {
		t.Error("Java cannot open a new store")
	}
}
