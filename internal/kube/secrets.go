package kube

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle/informer"
	"github.com/pintle-dev/pintle/internal/redact"
)

// Secrets are those that one call of a handler read or wrote, whose values it may have put in a message.
// A nil *Secrets notes nothing.
type Secrets struct {
	mu        sync.Mutex
	items     []*informer.Item
	documents [][]byte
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
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range items {
		if item != nil && item.Kind() == corev1.SchemeGroupVersion.WithKind("Secret") {
			s.items = append(s.items, item)
		}
	}
}

func (s *Secrets) sawJSON(r Ref, document []byte) {
	if s != nil && r.Resource.IsCore("secrets") {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.documents = append(s.documents, document)
	}
}

// Hide masks their values.
func (s *Secrets) Hide(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	documents := slices.Clone(s.documents)
	for _, item := range s.items {
		if document, err := item.JSON(); err == nil {
			documents = append(documents, document)
		}
	}
	if len(documents) == 0 {
		return text
	}
	return redact.Secrets(documents...).Replace(text)
}
