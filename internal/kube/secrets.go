package kube

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/redact"
)

// Secrets are those that one call of a handler read or wrote, whose values it may have put in a message.
// A nil *Secrets notes nothing.
type Secrets struct {
	// Latest, if set, bounds how many are kept, for a call that may never return.
	Latest int

	mu       sync.Mutex
	seen     []func() ([]byte, error)
	replacer *strings.Replacer // for seen, once it has been needed
}

type secretsKey struct{}

// NoteSecrets returns a context under which each Secret that passes through a handle is noted in s.
func NoteSecrets(ctx context.Context, s *Secrets) context.Context {
	return context.WithValue(ctx, secretsKey{}, s)
}

// SecretsOf returns where ctx notes Secrets, or nil.
func SecretsOf(ctx context.Context) *Secrets {
	s, _ := ctx.Value(secretsKey{}).(*Secrets)
	return s
}

// Saw notes those of the items that are Secrets.
func (s *Secrets) Saw(items ...*informer.Item) {
	for _, item := range items {
		if s != nil && item != nil && item.Kind() == corev1.SchemeGroupVersion.WithKind("Secret") {
			s.add(item.JSON)
		}
	}
}

func (s *Secrets) sawJSON(r Ref, document []byte) {
	if s != nil && r.Resource.IsCore("secrets") {
		s.add(func() ([]byte, error) { return document, nil })
	}
}

func (s *Secrets) add(document func() ([]byte, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Latest > 0 && len(s.seen) == s.Latest {
		s.seen = slices.Delete(s.seen, 0, 1)
	}
	s.seen, s.replacer = append(s.seen, document), nil
}

// Hide masks their values.
func (s *Secrets) Hide(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.seen) == 0 {
		return text
	}
	if s.replacer == nil {
		var documents [][]byte
		for _, seen := range s.seen {
			if document, err := seen(); err == nil {
				documents = append(documents, document)
			}
		}
		s.replacer = redact.Secrets(documents...)
	}
	return s.replacer.Replace(text)
}
