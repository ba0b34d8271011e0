package aws

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// filterable is what Secrets Manager takes in a filter. A tag may hold other letters too.
var filterable = regexp.MustCompile(`^[a-zA-Z0-9 :_@/+=.!-]*$`)

// maxFilters is the most that one request may have.
const maxFilters = 10

// filtersOf also returns the tags that no filter can express. AWS matches a tag's key and value apart, each by prefix.
func filtersOf(q provider.Query) (filters []filter, unfiltered map[string]string) {
	if q.Path != "" {
		filters = append(filters, filter{Key: "name", Values: []string{q.Path}})
	}
	unfiltered = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(q.Tags)) {
		value := q.Tags[key]
		if len(filters)+2 > maxFilters || !filterable.MatchString(key+value) {
			unfiltered[key] = value
			continue
		}
		filters = append(filters, filter{Key: "tag-key", Values: []string{key}}, filter{Key: "tag-value", Values: []string{value}})
	}
	return filters, unfiltered
}

// unreadable reports whether AWS refuses one secret for good, so that a search by path or by tags passes over it.
// Passing over any other failure would drop a key from the target for as long as that lasts.
func unreadable(code string) bool {
	lasting := []string{"AccessDeniedException", "DecryptionFailure", "ResourceNotFoundException", "InvalidRequestException"}
	return slices.Contains(lasting, code)
}

// Find reads in batches, as External Secrets Operator does, unless it has a name and no path.
func (m *manager) Find(ctx context.Context, q provider.Query) (map[string][]byte, error) {
	if q.Name == nil && len(q.Tags) == 0 {
		return nil, errors.New("find needs name or tags")
	}
	filters, unfiltered := filtersOf(q)
	named := func(e listed) bool { return q.Name == nil || q.Name.MatchString(e.Name) }
	batched := q.Name == nil || q.Path != ""
	if batched && len(unfiltered) == 0 {
		in := listRequest{MaxResults: 20, Filters: filters}
		found, err := search(ctx, m.service, "BatchGetSecretValue", in, func(e listed) ([]byte, error) {
			if !named(e) || e.value() == nil {
				return nil, provider.ErrNotFound
			}
			return e.value(), nil
		})
		// Reading in batches is a right of its own, which a role may lack.
		if codeOf(err) != "AccessDeniedException" {
			return found, err
		}
	}
	var refused error
	found, err := search(ctx, m.service, "ListSecrets", listRequest{MaxResults: 100, Filters: filters}, func(e listed) ([]byte, error) {
		if !named(e) || len(e.Tags.lacking(unfiltered)) > 0 {
			return nil, provider.ErrNotFound
		}
		stored, err := m.get(ctx, e.Name, "")
		if batched && unreadable(codeOf(err)) {
			refused = err
			return nil, provider.ErrNotFound
		}
		return stored.value(), err
	})
	if err == nil && len(found) == 0 {
		// A role that has lost all its rights to read must not look like an empty store.
		return nil, refused
	}
	return found, err
}
