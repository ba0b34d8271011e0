package api

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// PushData pushes one key, or the whole Secret.
type PushData struct {
	Match struct {
		SecretKey string `json:"secretKey,omitempty"`
		Remote    struct {
			Key      string `json:"remoteKey"`
			Property string `json:"property,omitempty"`
		} `json:"remoteRef"`
	} `json:"match"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	Conversion string          `json:"conversionStrategy,omitempty"`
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

// PushMetadata wraps a provider's options.
type PushMetadata struct {
	metav1.TypeMeta `json:",inline"`
	Spec            json.RawMessage `json:"spec"`
}
