// Package provider is what a source of secrets implements. Give a [Provider] to the module's
// options, and test it with package providertest.
//
// Errors are shown in status, events and logs, so they must never hold a value or a reply's body.
package provider

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"time"
)

// Provider serves the stores whose spec.provider has one key.
type Provider interface {
	// Name is that key, such as "vault".
	Name() string
	// Validate checks what stands under the key, with no I/O. An [UnsupportedError] shows in
	// the store's status. Any other error also refuses the store at admission.
	Validate(config json.RawMessage, scope Scope) error
	// Open returns a client for a valid configuration. It reads every credential through the
	// resolver before it returns, and does no other I/O. The client is kept until the
	// store, or something that was resolved, changes.
	Open(ctx context.Context, config json.RawMessage, resolver Resolver) (Client, error)
}

// Scope says what a store is trusted with. The zero value trusts it least.
type Scope struct {
	// Cluster is set for a ClusterSecretStore.
	Cluster bool
	// Ambient allows the store to use the controller's own identity.
	Ambient bool
}

// Client reads as one identity. It must be safe for concurrent use.
// It may also be a [Finder], a [Writer], an [Issuer] or a [PropertyReader].
type Client interface {
	// Check reports whether the store can be used.
	Check(ctx context.Context) error
	// Read fetches one secret. The result is shared between readers, who do not change it.
	Read(ctx context.Context, ref Ref) (Secret, error)
}

// Ref names a secret.
type Ref struct {
	Key, Version string
	// Metadata asks for the secret's tags or labels in place of its value.
	Metadata bool
	// Property is set only for a [PropertyReader].
	Property string
}

// Secret is the answer to one read. [JSON] is one.
type Secret interface {
	// Value returns one property, or the whole secret for "".
	Value(property string) ([]byte, error)
	// Map returns the members of one property, or of the whole secret for "".
	Map(property string) (map[string][]byte, error)
}

var (
	// ErrNotFound says for certain that a secret does not exist. A deletionPolicy acts
	// on it, so it must never stand for an outage or a refusal.
	ErrNotFound = errors.New("the secret does not exist")
	// ErrNoProperty says that a property is missing. It fails the sync.
	ErrNoProperty = errors.New("the secret has no such property")
	// ErrNotManaged refuses to overwrite a secret that was not pushed from a cluster.
	ErrNotManaged = errors.New("the secret exists and is not marked managed-by=external-secrets")
)

// PropertyReader is a client whose request depends on the property.
type PropertyReader interface {
	// ReadsProperties only marks the type.
	ReadsProperties()
}

// Finder is a client that serves dataFrom.find.
type Finder interface {
	// Find returns every match by its full name, or an error, and never a part.
	Find(ctx context.Context, query Query) (map[string][]byte, error)
}

// Query selects secrets.
type Query struct {
	Path string
	Name *regexp.Regexp // nil if there is none
	Tags map[string]string
}

// Writer is a client that serves PushSecret.
type Writer interface {
	// Write stores an item, unless it is stored already.
	Write(ctx context.Context, item Item) error
	// Remove deletes a property, or the secret for "". One that is absent is no error.
	Remove(ctx context.Context, key, property string) error
}

// Item is what a PushSecret writes.
type Item struct {
	Key, Property string
	Value         []byte
	// Whole holds the source's keys when all of it is pushed. Value is then their
	// JSON, or nil if one of them is not text.
	Whole map[string][]byte
	// SourceType is the type of the source Secret.
	SourceType string
	// Options is the spec of the entry's PushSecretMetadata, or nil.
	Options json.RawMessage
}

// Issuer is a client that makes credentials on request, as VaultDynamicSecret needs.
type Issuer interface {
	// Issue takes the generator's spec. life is how long the values work, or 0 for ever.
	Issue(ctx context.Context, spec json.RawMessage) (values map[string][]byte, life time.Duration, err error)
}
