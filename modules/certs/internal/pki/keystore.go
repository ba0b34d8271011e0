package pki

import (
	"strconv"
	"strings"
)

// A Format writes a keystore and a truststore, and recognises those that need no
// rewriting. Each encoding is salted, so their bytes cannot be compared.
type Format interface {
	Keystore(pair *Pair, trusted Chain) ([]byte, error)
	Truststore(trusted Chain) ([]byte, error)
	HoldsKey(store []byte, pair *Pair, trusted Chain) bool
	HoldsTrust(store []byte, trusted Chain) bool
}

// aliases names the entries of one store, which Java tells apart without regard to case.
type aliases map[string]bool

// take returns name, with a number if it is taken.
func (taken aliases) take(name string) string {
	alias := name
	for n := 1; taken[strings.ToLower(alias)]; n++ {
		alias = name + "-" + strconv.Itoa(n)
	}
	taken[strings.ToLower(alias)] = true
	return alias
}
