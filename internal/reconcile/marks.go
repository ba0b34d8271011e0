package reconcile

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pintle-dev/pintle/internal/stored"
)

// The marks on a child. They are stored formats, as are the digests in them: see docs/formats.md.
const (
	// ownerLabel is a digest of the reconciler and its object's name. It holds no UID, so it survives a restore from backup.
	ownerLabel = "pintle.dev/owner"
	// appliedAnnotation is "FORMAT.SEAL.CONTENT". The seal covers the owner and the child's own name, so
	// that someone's copy of a child is not taken for one. The content is a digest of what was applied.
	appliedAnnotation = "pintle.dev/applied"
	// neverPruneSuffix ends the annotation of a child of a handle that never prunes,
	// so that another handle of the same kind does not prune it either.
	neverPruneSuffix = ".keep"
	// groupAnnotation is the key of the group that a child belongs to.
	groupAnnotation = "pintle.dev/group"

	// markFormat begins appliedAnnotation, and an owner's list of kinds.
	markFormat = "v1"
)

func (r *Run) ownerID() string { return r.reconciler.ownerID(r.key) }

func (r *reconciler) ownerID(k key) string { return digest(r.env.App, r.ID, k.Namespace, k.Name) }

// seal returns how the appliedAnnotation of one of the run's children begins.
func (r *Run) seal(child key) string {
	return markFormat + "." + digest(r.ownerID(), child.Namespace, child.Name)[:16] + "."
}

// checkFormat refuses an annotation that a later release wrote. One that names no format is damaged, which is drift.
func checkFormat(meta *metav1.ObjectMeta, annotation, separator string) error {
	format, _, _ := strings.Cut(meta.Annotations[annotation], separator)
	if number, isFormat := strings.CutPrefix(format, "v"); !isFormat || number == "" || strings.Trim(number, "0123456789") != "" {
		return nil
	}
	return stored.Check("its annotation "+annotation, format, markFormat)
}

func managerName(name string) string {
	const limit = 128
	if len(name) > limit {
		return name[:limit-17] + "-" + digest(name)[:16]
	}
	return name
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		h.Write(append([]byte(part), 0))
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}
