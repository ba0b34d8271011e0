package api

import (
	"crypto/sha3"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Hash is the digest of Go's %+v text of a value.
func Hash[T any](value T) string {
	sum := sha3.Sum224(fmt.Appendf(nil, "%+v", value))
	return hex.EncodeToString(sum[:])
}

// HashData is [Hash] for a Secret's data, whose text is four times its size and so is never held whole.
func HashData(data map[string][]byte) string {
	digest, text := sha3.New224(), append(make([]byte, 0, 512), "map["...)
	for i, key := range slices.Sorted(maps.Keys(data)) {
		if i > 0 {
			text = append(text, ' ')
		}
		text = append(append(text, key...), ":["...)
		for j, b := range data[key] {
			if j > 0 {
				text = append(text, ' ')
			}
			if text = strconv.AppendUint(text, uint64(b), 10); len(text) > 500 {
				_, _ = digest.Write(text) // it never fails
				text = text[:0]
			}
		}
		text = append(text, ']')
	}
	_, _ = digest.Write(append(text, ']'))
	return hex.EncodeToString(digest.Sum(nil))
}

// SyncedVersion changes with an object's spec, labels and annotations.
func SyncedVersion(meta *metav1.ObjectMeta) string {
	return fmt.Sprintf("%d-%s", meta.Generation, Hash(struct{ annotations, labels map[string]string }{meta.Annotations, meta.Labels}))
}

// FieldManager names an ExternalSecret's writes.
func FieldManager(name string) string {
	const prefix, longest = "externalsecrets.external-secrets.io/", 27
	if len(name) > longest {
		return prefix + "sha3/" + Hash(name)
	}
	return prefix + name
}
