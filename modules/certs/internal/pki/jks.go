package pki

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha1"
	"crypto/subtle"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

// JKS is the format of keystore.jks: Java's own, which prescribes SHA-1.
type JKS struct{ Password, Alias string }

const (
	jksMagic      = 0xfeedfeed
	jksVersion    = 2
	jksKeyEntry   = 1
	jksTrustEntry = 2
)

var big = binary.BigEndian

func (f JKS) alias() string { return strings.ToLower(cmp.Or(f.Alias, "certificate")) }

func (f JKS) password() (encoded []byte) {
	for _, unit := range utf16.Encode([]rune(f.Password)) {
		encoded = big.AppendUint16(encoded, unit)
	}
	return encoded
}

func appendText(out []byte, text string) []byte {
	return append(big.AppendUint16(out, uint16(len(text))), text...)
}

func appendEntry(out []byte, tag uint32, alias string) []byte {
	return big.AppendUint64(appendText(big.AppendUint32(out, tag), alias), uint64(time.Now().UnixMilli()))
}

const certificateType = "X.509"

func appendCertificate(out []byte, kind string, c *x509.Certificate) []byte {
	return append(big.AppendUint32(appendText(out, kind), uint32(len(c.Raw))), c.Raw...)
}

func appendChain(out []byte, kind string, chain Chain) []byte {
	out = big.AppendUint32(out, uint32(len(chain)))
	for _, c := range chain {
		out = appendCertificate(out, kind, c)
	}
	return out
}

// protect encrypts a key with a stream of chained digests, as Sun's key protector does.
func (f JKS) protect(plain []byte) ([]byte, error) {
	salt := make([]byte, sha1.Size)
	rand.Read(salt)
	var stream []byte
	for block := [sha1.Size]byte(salt); len(stream) < len(plain); {
		block = sha1.Sum(append(f.password(), block[:]...))
		stream = append(stream, block[:]...)
	}
	subtle.XORBytes(stream, stream, plain)
	check := sha1.Sum(append(f.password(), plain...))
	return asn1.Marshal(struct {
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	}{
		pkix.AlgorithmIdentifier{Algorithm: oid("1.3.6.1.4.1.42.2.17.1.1"), Parameters: asn1.NullRawValue},
		slices.Concat(salt, stream[:len(plain)], check[:]),
	})
}

func (f JKS) digest(body []byte) []byte {
	sum := sha1.Sum(slices.Concat(f.password(), []byte("Mighty Aphrodite"), body))
	return sum[:]
}

func (f JKS) store(keyEntry []byte, trusted Chain) []byte {
	entries := len(trusted) + min(len(keyEntry), 1)
	out := big.AppendUint32(big.AppendUint32(big.AppendUint32(nil, jksMagic), jksVersion), uint32(entries))
	out = append(out, keyEntry...)
	taken := aliases{f.alias(): keyEntry != nil}
	for _, c := range trusted {
		out = appendCertificate(appendEntry(out, jksTrustEntry, taken.take("ca")), certificateType, c)
	}
	return append(out, f.digest(out)...)
}

func (f JKS) Keystore(pair *Pair, trusted Chain) ([]byte, error) {
	plain, err := x509.MarshalPKCS8PrivateKey(pair.Key)
	if err != nil {
		return nil, err
	}
	protected, err := f.protect(plain)
	if err != nil {
		return nil, err
	}
	entry := append(big.AppendUint32(appendEntry(nil, jksKeyEntry, f.alias()), uint32(len(protected))), protected...)
	return f.store(appendChain(entry, certificateType, pair.Chain), trusted), nil
}

func (f JKS) Truststore(trusted Chain) ([]byte, error) { return f.store(nil, trusted), nil }

// holds needs no parser: the digest proves the password, and certificates are stored in the clear.
func (f JKS) holds(store []byte, entries int, certificates Chain) bool {
	return f.sealed(store) && int(big.Uint32(store[8:])) == entries &&
		!slices.ContainsFunc(certificates, func(c *x509.Certificate) bool { return !bytes.Contains(store, c.Raw) })
}

// HoldsKey allows for other writers' spellings of the alias and of the type of certificate.
func (f JKS) HoldsKey(store []byte, pair *Pair, trusted Chain) bool {
	named := func(alias string) bool {
		return bytes.Contains(store, appendText(big.AppendUint32(nil, jksKeyEntry), alias))
	}
	chained := func(kind string) bool { return bytes.Contains(store, appendChain(nil, kind, pair.Chain)) }
	return f.holds(store, 1+len(trusted), trusted) && (named(f.alias()) || f.Alias != "" && named(f.Alias)) && (chained(certificateType) || chained("X509"))
}

func (f JKS) HoldsTrust(store []byte, trusted Chain) bool {
	return f.holds(store, len(trusted), trusted)
}

// Like returns the format in which an existing store reads its password. Java takes a password by its characters,
// but cert-manager by its bytes. They differ beyond ASCII, and whoever opens that store relies on the way that it has.
func (f JKS) Like(store []byte) JKS {
	var characters []rune
	for _, b := range []byte(f.Password) {
		characters = append(characters, rune(b))
	}
	if bytewise := (JKS{string(characters), f.Alias}); bytewise != f && bytewise.sealed(store) {
		return bytewise
	}
	return f
}

// sealed reports whether a store ends in the digest that proves the password.
func (f JKS) sealed(store []byte) bool {
	const header = 12
	end := len(store) - sha1.Size
	return end >= header && bytes.Equal(store[end:], f.digest(store[:end]))
}
