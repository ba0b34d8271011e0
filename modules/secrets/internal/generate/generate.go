// Package generate makes passwords, UUIDs and SSH keys, from specs that have been validated.
package generate

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"errors"
	mathrand "math/rand/v2"
	"slices"

	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// class is a set of characters, and how many of them a password has.
type class struct {
	alphabet []rune
	count    int
}

// classes gives each character to one class only.
func classes(s *api.PasswordSpec) []class {
	letters := "abcdefghijklmnopqrstuvwxyz"
	if !s.NoUpper {
		letters += "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	}
	symbols := slices.Compact(slices.Sorted(slices.Values([]rune(cmp.Or(s.SymbolCharacters, "~!@#$%^&*()_+`-={}|[]\\:\"<>?,./")))))
	others := func(alphabet string) []rune {
		return slices.DeleteFunc([]rune(alphabet), func(r rune) bool { return *s.Symbols > 0 && !s.AllowRepeat && slices.Contains(symbols, r) })
	}
	return []class{{others(letters), s.Length - *s.Digits - *s.Symbols}, {others("0123456789"), *s.Digits}, {symbols, *s.Symbols}}
}

// CheckPassword says whether any password fits the spec.
func CheckPassword(s *api.PasswordSpec) error {
	for _, c := range classes(s) {
		if c.count < 0 || c.count > s.Length {
			return errors.New("digits and symbols must not be negative, or more than length together")
		}
		if !s.AllowRepeat && c.count > len(c.alphabet) {
			return errors.New("there are too few different characters for this length: set allowRepeat")
		}
	}
	return nil
}

type systemRandom struct{}

func (systemRandom) Uint64() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint64(b[:])
}

// Password returns a different password for each of the spec's keys.
func Password(s *api.PasswordSpec) map[string][]byte {
	random := mathrand.New(systemRandom{})
	encode := map[string]func([]byte) string{
		"raw": func(b []byte) string { return string(b) }, "hex": hex.EncodeToString, "base32": base32.StdEncoding.EncodeToString,
		"base64": base64.StdEncoding.EncodeToString, "base64url": base64.URLEncoding.EncodeToString,
	}[s.Encoding]
	values := map[string][]byte{}
	for _, key := range s.SecretKeys {
		var password []rune
		for _, c := range classes(s) {
			for range c.count {
				i := random.IntN(len(c.alphabet))
				if password = append(password, c.alphabet[i]); !s.AllowRepeat {
					c.alphabet = slices.Delete(c.alphabet, i, i+1)
				}
			}
		}
		random.Shuffle(len(password), func(i, j int) { password[i], password[j] = password[j], password[i] })
		values[key] = []byte(encode([]byte(string(password))))
	}
	return values
}

// UUID returns a random one.
func UUID() map[string][]byte { return map[string][]byte{"uuid": []byte(uuid.NewUUID())} }

// SSHKey returns a pair in OpenSSH's formats.
func SSHKey(s *api.SSHKeySpec) (map[string][]byte, error) {
	var key crypto.Signer
	var err error
	switch s.KeyType {
	case "rsa":
		key, err = rsa.GenerateKey(rand.Reader, s.KeySize)
	case "ecdsa":
		key, err = ecdsa.GenerateKey(map[int]elliptic.Curve{256: elliptic.P256(), 384: elliptic.P384(), 521: elliptic.P521()}[s.KeySize], rand.Reader)
	default:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	private, err := ssh.MarshalPrivateKey(key, s.Comment)
	if err != nil {
		return nil, err
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	line := ssh.MarshalAuthorizedKey(public)
	if s.Comment != "" {
		line = append(bytes.TrimSpace(line), " "+s.Comment+"\n"...)
	}
	return map[string][]byte{"privateKey": pem.EncodeToMemory(private), "publicKey": line}, nil
}
