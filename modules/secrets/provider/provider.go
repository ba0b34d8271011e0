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

// OptionValidator is a provider whose [Writer] takes [Item.Options]. Any other is never given some.
type OptionValidator interface {
	// ValidateOptions checks them with no I/O, and before the store is known.
	ValidateOptions(options json.RawMessage) error
}

// Client reads as one identity. It must be safe for concurrent use.
// It may also be a [Finder], a [Writer] or a [PropertyReader].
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
	// ErrTemporary marks an outage or a throttle. The call is repeated, as the store's retrySettings say.
	ErrTemporary = errors.New("the provider is unavailable for now")
	// ErrExists is the answer to a write that leaves a value alone, as [Item.KeepExisting] asks.
	ErrExists = errors.New("the secret exists already")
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
	// Find returns every match by its full name, or an error, and never a part. The result is shared, as that of a read is.
	Find(ctx context.Context, query Query) (map[string][]byte, error)
}

// Query selects secrets.
type Query struct {
	Path string
	// EmptyPath tells a path that is given as "" from none.
	EmptyPath bool
	Name      *regexp.Regexp // nil if there is none
	Tags      map[string]string
}

// Writer is a client that serves PushSecret. Its calls for one key never overlap.
type Writer interface {
	// Write stores an item, unless it is stored already.
	Write(ctx context.Context, item Item) error
	// Remove deletes the item's property, or the secret if it names none. One that is absent is no error.
	// Only Key, Property and Options are set.
	Remove(ctx context.Context, item Item) error
}

// Item is what a PushSecret writes.
type Item struct {
	Key, Property string
	Value         []byte
	// Whole holds the source's keys when all of it is pushed. Value is then their
	// JSON, or nil if one of them is not text.
	Whole map[string][]byte
	// SourceType, Labels and Annotations are those of the source Secret, after its template.
	SourceType          string
	Labels, Annotations map[string]string
	// KeepExisting is updatePolicy IfNotExists. The value was absent a moment ago; a writer that now finds one returns [ErrExists].
	KeepExisting bool
	// Options is the spec of the entry's PushSecretMetadata, or nil.
	Options json.RawMessage
}
