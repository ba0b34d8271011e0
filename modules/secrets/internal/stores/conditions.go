package stores

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

// admit checks a ClusterSecretStore's conditions.
func (p *Pool) admit(ctx context.Context, s *Store, namespace string) error {
	conditions := s.entry.Spec.Conditions
	if len(conditions) == 0 || s.Kind != api.KindClusterStore || namespace == "" {
		return nil
	}
	matches := func(pattern string) bool {
		ok, _ := regexp.MatchString(pattern, namespace)
		return ok
	}
	for _, c := range conditions {
		if slices.Contains(c.Namespaces, namespace) || slices.ContainsFunc(c.Regexes, matches) {
			return nil
		}
		if c.Selector != nil {
			ns, err := p.Namespaces.Get(ctx, "", namespace)
			if err != nil {
				return explain("Namespace", namespace, err)
			}
			if Selects(c.Selector, ns.Labels) {
				return nil
			}
		}
	}
	return fmt.Errorf("its conditions do not admit the namespace %s", namespace)
}

// Selects is false for a selector that is nil or not valid.
func Selects(selector *metav1.LabelSelector, have map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(have))
}
