package validate

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/generate"
)

// Password parses the spec of a Password.
func Password(raw json.RawMessage) (s *api.PasswordSpec, p Problems) {
	const longest, mostKeys = 4096, 100
	if s = new(api.PasswordSpec); !decode(&p, "spec", raw, s) {
		return s, p
	}
	s.Length = cmp.Or(s.Length, 24)
	s.Digits, s.Symbols = cmp.Or(s.Digits, new(s.Length/4)), cmp.Or(s.Symbols, new(s.Length/4))
	p.oneOf("spec.encoding", &s.Encoding, "raw", "base64", "base64url", "base32", "hex")
	if s.Length < 0 || s.Length > longest {
		p.invalid("spec.length", "must be from 1 to %d", longest)
	} else {
		p.add("spec", generate.CheckPassword(s))
	}
	if len(s.SecretKeys) == 0 {
		s.SecretKeys = []string{"password"}
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(s.SecretKeys))); len(distinct) != len(s.SecretKeys) || distinct[0] == "" || len(distinct) > mostKeys {
		p.invalid("spec.secretKeys", "must be at most %d different keys, none of them empty", mostKeys)
	}
	return s, p
}

// SSHKey parses the spec of an SSHKey.
func SSHKey(raw json.RawMessage) (s *api.SSHKeySpec, p Problems) {
	if s = new(api.SSHKeySpec); !decode(&p, "spec", raw, s) {
		return s, p
	}
	switch p.oneOf("spec.keyType", &s.KeyType, "rsa", "ecdsa", "ed25519"); s.KeyType {
	case "rsa":
		if s.KeySize = cmp.Or(s.KeySize, 2048); s.KeySize < 1024 || s.KeySize > 8192 {
			p.invalid("spec.keySize", "must be from 1024 to 8192 for rsa")
		}
	case "ecdsa":
		if s.KeySize = cmp.Or(s.KeySize, 256); !slices.Contains([]int{256, 384, 521}, s.KeySize) {
			p.invalid("spec.keySize", "must be 256, 384 or 521 for ecdsa")
		}
	}
	return s, p
}

// Dynamic parses the spec of a VaultDynamicSecret.
func (r *Rules) Dynamic(o *api.Object) (s *api.DynamicSpec, p Problems) {
	if s = new(api.DynamicSpec); !decode(&p, "spec", o.Spec, s) {
		return s, p
	}
	p.required("spec.path", s.Path)
	p.retries(&s.RetrySettings)
	p.oneOf("spec.method", &s.Method, "GET", "POST", "PUT", "LIST", "DELETE")
	p.oneOf("spec.resultType", &s.ResultType, "Data", "Auth", "Raw")
	r.provider(&p, "spec.provider", "vault", s.Provider, o)
	return s, p
}
