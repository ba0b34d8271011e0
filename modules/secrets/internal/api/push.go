package api

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// PushSpec is the spec of a PushSecret.
type PushSpec struct {
	Stores   []PushStore `json:"secretStoreRefs"`
	Selector struct {
		Secret *struct {
			Name     string                `json:"name"`
			Selector *metav1.LabelSelector `json:"selector"`
		} `json:"secret"`
		Generator *GeneratorRef `json:"generatorRef"`
	} `json:"selector"`
	Data            []PushData `json:"data"`
	DataTo          []PushTo   `json:"dataTo"`
	Template        *Template  `json:"template"`
	UpdatePolicy    string     `json:"updatePolicy"`
	DeletionPolicy  string     `json:"deletionPolicy"`
	RefreshInterval Duration   `json:"refreshInterval"`
}

// PushStore names stores, or selects them.
type PushStore struct {
	StoreRef
	Selector *metav1.LabelSelector `json:"labelSelector"`
}

// Name is a key or a property. Having a type of its own keeps it from being masked in a status, where a deletion depends on it.
type Name string

// PushData pushes one key, or the whole Secret.
type PushData struct {
	Match struct {
		SecretKey Name `json:"secretKey,omitempty"`
		Remote    struct {
			Key      Name `json:"remoteKey"`
			Property Name `json:"property,omitempty"`
		} `json:"remoteRef"`
	} `json:"match"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	Conversion string          `json:"conversionStrategy,omitempty"`
}

// ID is the entry's key in a PushSecret's status.
func (d PushData) ID() string {
	remote := d.Match.Remote
	if remote.Property == "" {
		return string(remote.Key)
	}
	return string(remote.Key + "/" + remote.Property)
}

// PushTo pushes every key that matches.
type PushTo struct {
	Store      *PushStore      `json:"storeRef"`
	RemoteKey  string          `json:"remoteKey"`
	Match      *Pattern        `json:"match"`
	Rewrite    []Rewrite       `json:"rewrite"`
	Metadata   json.RawMessage `json:"metadata"`
	Conversion string          `json:"conversionStrategy"`
}

// IsFor reports whether the entry goes to a store. A name counts before a selector.
func (to PushTo) IsFor(store StoreRef, storeLabels labels.Set) bool {
	switch {
	case to.Store == nil:
		return true
	case to.Store.Name != "":
		return to.Store.StoreRef == store
	}
	selector, err := metav1.LabelSelectorAsSelector(to.Store.Selector)
	return err == nil && to.Store.Kind == store.Kind && selector.Matches(storeLabels)
}

// PushMetadata wraps a provider's options.
type PushMetadata struct {
	metav1.TypeMeta `json:",inline"`
	Spec            json.RawMessage `json:"spec"`
}
