package aws

import (
	"context"
	"errors"

	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// listRequest has the fields of every operation that pages.
type listRequest struct {
	MaxResults       int
	NextToken        string   `json:",omitempty"`
	Filters          []filter `json:",omitempty"`
	ParameterFilters []filter `json:",omitempty"`
	Path             string   `json:",omitempty"`
	Recursive        bool     `json:",omitempty"`
	WithDecryption   bool     `json:",omitempty"`
}

type filter struct {
	Key    string
	Option string `json:",omitempty"`
	Values []string
}

type listed struct {
	Name, Value string
	Tags        tags
}

// search reads every page, and any of them may be empty. valueOf passes an entry over with ErrNotFound.
func search(ctx context.Context, s *service, operation string, in listRequest, valueOf func(listed) ([]byte, error)) (map[string][]byte, error) {
	var found guard.Found
	for {
		page, err := call[struct {
			SecretList, Parameters []listed
			NextToken              string
		}](ctx, s, operation, in)
		if err != nil {
			return nil, err
		}
		if page.SecretList == nil && page.Parameters == nil && page.NextToken == "" {
			return nil, errMalformed
		}
		entries := append(page.SecretList, page.Parameters...)
		if err := found.Page(len(entries)); err != nil {
			return nil, err
		}
		for _, entry := range entries {
			value, err := valueOf(entry)
			if err == nil {
				err = found.Add(entry.Name, value)
			}
			if err != nil && !errors.Is(err, provider.ErrNotFound) {
				return nil, err
			}
		}
		if in.NextToken = page.NextToken; in.NextToken == "" {
			return found.Values, nil
		}
	}
}
