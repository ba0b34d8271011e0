// Package names computes the names that cert-manager gives to Orders and Challenges. It finds them by
// name alone, so after a switch back it carries on only with those that are named its way.
//
// A name ends in a hash of the object's spec as cert-manager encodes it. The types here therefore have
// its order of fields, and omit exactly what it omits.
package names

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

// Order returns the name of the Order of a CertificateRequest.
func Order(request string, spec api.OrderSpec) (string, error) {
	// cert-manager hashes no request, and sets replaces only behind a feature gate that is off by default.
	spec.Request, spec.Replaces = nil, ""
	spec.Duration = spec.Duration.Normal()
	if len(request) < longestPrefix {
		return hashed(request, spec)
	}
	return hashed(request, struct {
		Request string        `json:"certificateRequestName"`
		Spec    api.OrderSpec `json:"spec"`
	}{request, spec})
}

// Challenge returns the name of one of an Order's Challenges.
func Challenge(order string, spec api.ChallengeSpec) (string, error) {
	encoded, err := solverOf(spec.Solver)
	if err != nil {
		return "", err
	}
	return hashed(order, challenge{
		URL: spec.URL, AuthorizationURL: spec.AuthorizationURL, DNSName: spec.DNSName, Wildcard: spec.Wildcard,
		Type: spec.Type, Token: spec.Token, Solver: encoded, IssuerRef: spec.IssuerRef,
	})
}

const longestPrefix = 52

func hashed[T any](parent string, spec T) (string, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return "", err
	}
	hash := fnv.New32()
	hash.Write(encoded)
	prefix := strings.TrimRight(parent[:min(len(parent), longestPrefix)], ".-")
	return fmt.Sprintf("%s-%d", prefix, hash.Sum32()), nil
}

type challenge struct {
	URL              string `json:"url"`
	AuthorizationURL string `json:"authorizationURL"`
	DNSName          string `json:"dnsName"`
	Wildcard         bool   `json:"wildcard"`
	Type             string `json:"type"`
	Token            string `json:"token"`
	// Key is always empty, because cert-manager fills it in after it has made the name.
	Key       string        `json:"key"`
	Solver    solver        `json:"solver"`
	IssuerRef api.IssuerRef `json:"issuerRef"`
}
