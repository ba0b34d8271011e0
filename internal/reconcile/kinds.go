package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/internal/decl"
)

// An owner with children of any kind lists those kinds in an annotation, before it makes the first
// of each. Otherwise a change of kind while the app is down would leave the old child for ever.

func kindName(kind schema.GroupVersionKind) string {
	return kind.Kind + "." + kind.Version + "." + kind.Group
}

func (r *Run) recordedKinds() (kinds []schema.GroupVersionKind, err error) {
	if r.subject == nil {
		return nil, nil
	}
	r.subject.mu.Lock()
	defer r.subject.mu.Unlock()
	for name := range strings.FieldsSeq(r.subject.meta.Annotations[r.reconciler.Key()]) {
		if kind, _ := schema.ParseKindArg(name); kind != nil {
			kinds = append(kinds, *kind)
		}
	}
	return kinds, checkFormat(&r.subject.meta, r.reconciler.Key(), " ")
}

func (r *Run) recordKind(ctx context.Context, kind schema.GroupVersionKind) error {
	return r.recordKinds(ctx, func(recorded []string) []string { return append(recorded, kindName(kind)) })
}

func (r *Run) recordKinds(ctx context.Context, change func(recorded []string) []string) error {
	s := r.subject
	if s == nil || !slices.ContainsFunc(s.Children(), func(h *decl.Handle) bool { return h.AnyKind }) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.patch(ctx, "", func() (*mergePatch, error) {
		if err := checkFormat(&s.meta, s.Key(), " "); err != nil {
			return nil, err
		}
		recorded := strings.Fields(strings.TrimPrefix(s.meta.Annotations[s.Key()], markFormat+" "))
		kinds := slices.Compact(slices.Sorted(slices.Values(change(slices.Clone(recorded)))))
		if slices.Equal(kinds, recorded) {
			return nil, nil
		}
		var wanted *string
		if len(kinds) > 0 {
			wanted = new(markFormat + " " + strings.Join(kinds, " "))
		}
		return &mergePatch{Metadata: metadataPatch{Annotations: map[string]*string{s.Key(): wanted}}}, nil
	})
	if err != nil {
		return fmt.Errorf("recording the kinds of the children: %w", err)
	}
	return nil
}
