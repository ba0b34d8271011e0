package webhooktrust

import (
	"crypto/rand"
	"regexp"
	"strings"
)

// A token is the first segment of a path, which Kubernetes holds to the form of
// a DNS name.
const (
	tokenPrefix = "token-"
	tokenLength = len(tokenPrefix) + 26
)

var tokenPattern = regexp.MustCompile(tokenPrefix + `[a-z2-7]{26}`)

func newToken() string { return tokenPrefix + strings.ToLower(rand.Text()[:26]) }

func isToken(s string) bool { return len(s) == tokenLength && tokenPattern.MatchString(s) }

// splitToken returns the token in a path, if any, and the path without it.
func splitToken(path string) (token, rest string) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if !isToken(first) {
		return "", path
	}
	return first, "/" + rest
}

// redact is for errors from the API server, which quotes the URL of a webhook
// that it could not call.
func redact(s string) string { return tokenPattern.ReplaceAllString(s, tokenPrefix+"***") }
