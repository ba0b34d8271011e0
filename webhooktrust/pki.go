package webhooktrust

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	// backdate lets an API server with a slow clock accept a new certificate.
	backdate       = time.Hour
	caOrganization = "pintle webhooktrust"
	maxBundleBytes = 1 << 20
)

// An authority is one generation of the CA.
type authority struct {
	cert   *x509.Certificate
	key    crypto.Signer
	keyPEM []byte
}

// newAuthority marks the certificate with owner, by which it is known in a
// caBundle even after the Secret that held it is gone.
func newAuthority(owner string, now time.Time, lifetime time.Duration) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{
			Organization:       []string{caOrganization},
			OrganizationalUnit: []string{owner},
			CommonName:         "webhook CA " + rand.Text()[:8],
		},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &authority{cert: cert, key: key, keyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})}, nil
}

// ownerMark stays within the 64 characters that X.509 allows a name's part.
func ownerMark(namespace, secret string) string {
	sum := sha256.Sum256([]byte(namespace + "/" + secret))
	return hex.EncodeToString(sum[:12])
}

func madeBy(owner string, c *x509.Certificate) bool {
	return slices.Equal(c.Subject.Organization, []string{caOrganization}) && slices.Equal(c.Subject.OrganizationalUnit, []string{owner})
}

func parseAuthority(certPEM, keyPEM []byte) (*authority, error) {
	pair, err := parsePair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("the certificate is not a CA")
	}
	if err := pair.Leaf.CheckSignatureFrom(pair.Leaf); err != nil {
		return nil, fmt.Errorf("the certificate is damaged: %w", err)
	}
	return &authority{cert: pair.Leaf, key: key, keyPEM: keyPEM}, nil
}

func parsePair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	certs, err := parseCertificates(certPEM)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("the key is unusable: %w", err)
	}
	pair.Leaf = certs[0]
	return &pair, nil
}

func (a *authority) issue(hosts []string, now time.Time, lifetime time.Duration) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "webhook"},
		NotBefore:   now.Add(-backdate),
		NotAfter:    now.Add(min(lifetime, a.cert.NotAfter.Sub(now))),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, err := sign(template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert}, nil
}

// sign leaves the serial number to crypto/x509, which picks a random one.
func sign(template, parent *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// inLast reports whether no more than 1/n of the life of a certificate made here is left.
func inLast(n time.Duration, c *x509.Certificate, now time.Time) bool {
	return c.NotAfter.Sub(now) <= (c.NotAfter.Sub(c.NotBefore)-backdate)/n
}

func expired(c *x509.Certificate, now time.Time) bool { return now.After(c.NotAfter) }

func fingerprint(c *x509.Certificate) string {
	sum := sha256.Sum256(c.Raw)
	return hex.EncodeToString(sum[:8])
}

// A bundle is a set of certificates to trust.
type bundle []*x509.Certificate

func (b bundle) has(c *x509.Certificate) bool { return slices.ContainsFunc(b, c.Equal) }

func (b bundle) hasAll(other bundle) bool {
	return !slices.ContainsFunc(other, func(c *x509.Certificate) bool { return !b.has(c) })
}

func (b bundle) with(certs ...*x509.Certificate) bundle {
	out := slices.Clone(b)
	for _, c := range certs {
		if !out.has(c) {
			out = append(out, c)
		}
	}
	return out
}

func (b bundle) without(drop func(*x509.Certificate) bool) bundle {
	return slices.DeleteFunc(slices.Clone(b), drop)
}

func (b bundle) unexpired(now time.Time) bundle {
	return b.without(func(c *x509.Certificate) bool { return expired(c, now) })
}

func (b bundle) pem() []byte {
	var out []byte
	for _, c := range b {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

func (b bundle) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range b {
		pool.AddCert(c)
	}
	return pool
}

// verify checks a serving certificate as the API server would, but for its
// name, and returns the chain.
func (b bundle) verify(cert *tls.Certificate) (bundle, error) {
	chains, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: b.pool(), Intermediates: chainOf(cert).pool()})
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

func chainOf(cert *tls.Certificate) bundle {
	chain := bundle{cert.Leaf}
	for _, der := range cert.Certificate[1:] {
		if c, err := x509.ParseCertificate(der); err == nil {
			chain = append(chain, c)
		}
	}
	return chain
}

// parseCertificates refuses data unless every certificate in it parses.
func parseCertificates(data []byte) (bundle, error) {
	if len(data) > maxBundleBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", maxBundleBytes)
	}
	certs := readableCertificates(data)
	if declared := bytes.Count(data, []byte("-----BEGIN CERTIFICATE")); len(certs) < declared {
		return nil, fmt.Errorf("%d of its %d certificates cannot be parsed", declared-len(certs), declared)
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return certs, nil
}

// readableCertificates skips what it cannot parse, as the API server does.
func readableCertificates(data []byte) bundle {
	var certs bundle
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			continue
		}
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, c)
		}
	}
	return certs
}

// parseBundle leaves expired CAs out and refuses only if none is left: an old
// CA that runs out beside its successor must not stop a renewal.
func parseBundle(data []byte, now time.Time) (bundle, error) {
	certs, err := parseCertificates(data)
	if err != nil {
		return nil, err
	}
	for i, c := range certs {
		// A self-signed leaf is its own trust anchor.
		if !c.IsCA && c.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) != nil {
			return nil, fmt.Errorf("certificate %d (%s) is neither a CA nor self-signed", i+1, c.Subject)
		}
	}
	valid := bundle{}.with(certs.unexpired(now)...)
	if len(valid) == 0 {
		return nil, fmt.Errorf("every certificate in it has expired, the first at %s", certs[0].NotAfter.Format(time.RFC3339))
	}
	return valid, nil
}
