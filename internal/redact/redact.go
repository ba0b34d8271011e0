// Package redact keeps the values of Secrets out of text and patches, and terminal escapes out of lines.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/patch"
)

// Mask stands in for a hidden value.
const Mask = "***"

// shortest is the length below which a value is too common to look for in a sentence.
const shortest = 4

// Secrets returns a replacer that hides the values of the given JSON Secrets, plain, quoted,
// in base64 or as %v and %x print bytes. Handlers may put them in a message or an error by accident.
func Secrets(documents ...[]byte) *strings.Replacer {
	var values []string
	add := func(v string) {
		quoted := strconv.Quote(v)
		values = append(values, v, strings.TrimSpace(v), quoted[1:len(quoted)-1])
	}
	for _, document := range documents {
		var secret struct {
			Metadata struct {
				Annotations map[string]string `json:"annotations"`
			} `json:"metadata"`
			Data       map[string]codec.Raw `json:"data"`
			StringData map[string]codec.Raw `json:"stringData"`
		}
		// What decodes before an error is still worth hiding.
		_ = codec.Unmarshal(document, &secret, codec.Options{})
		for _, value := range secret.Data {
			encoded := textOf(value)
			if plain, err := base64.StdEncoding.DecodeString(encoded); err != nil || len(plain) >= shortest {
				add(encoded)
				add(string(plain))
				if err == nil {
					values = append(values, strings.Trim(fmt.Sprintf("%d", plain), "[]"), hex.EncodeToString(plain))
				}
			}
		}
		for _, value := range secret.StringData {
			add(textOf(value))
		}
		add(secret.Metadata.Annotations[corev1.LastAppliedConfigAnnotation])
	}
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	var pairs []string
	for _, v := range slices.Compact(values) {
		if len(v) >= shortest {
			pairs = append(pairs, v, Mask)
		}
	}
	return strings.NewReplacer(pairs...)
}

// textOf also takes a value that lacks its quotes, such as a PIN: the API server's complaint repeats it.
func textOf(value codec.Raw) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

var hiddenPaths = []string{
	"/data", "/stringData", "/metadata/annotations/" + escape(corev1.LastAppliedConfigAnnotation),
}

func escape(key string) string { return strings.NewReplacer("~", "~0", "/", "~1").Replace(key) }

// SecretPatch returns a Secret's patch with its values masked.
func SecretPatch(p patch.Patch) patch.Patch {
	masked := slices.Clone(p)
	for i, op := range masked {
		if op.Value != nil {
			masked[i].Value = maskAt(op.Path, op.Value)
		}
	}
	return masked
}

func maskAt(path string, value json.RawMessage) json.RawMessage {
	within := func(inner, outer string) bool { return strings.HasPrefix(inner+"/", outer+"/") }
	hidden := slices.ContainsFunc(hiddenPaths, func(h string) bool { return within(path, h) })
	leadsThere := slices.ContainsFunc(hiddenPaths, func(h string) bool { return within(h, path) })
	var members map[string]json.RawMessage
	if leadsThere && json.Unmarshal(value, &members) == nil {
		for key, member := range members {
			members[key] = maskAt(path+"/"+escape(key), member)
		}
		if encoded, err := json.Marshal(members); err == nil {
			return encoded
		}
	}
	if hidden || leadsThere {
		return json.RawMessage(`"` + Mask + `"`)
	}
	return value
}

// Line makes text safe for one line of a terminal or an HTTP header.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r
	}, text)
}
