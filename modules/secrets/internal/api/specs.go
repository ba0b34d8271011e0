package api

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The policies, which several fields share.
const (
	Owner         = "Owner"
	Orphan        = "Orphan"
	Merge         = "Merge"
	CreateOrMerge = "CreateOrMerge"
	None          = "None"
	Retain        = "Retain"
	Delete        = "Delete"
	Periodic      = "Periodic"
	OnChange      = "OnChange"
	CreatedOnce   = "CreatedOnce"
)

// ExternalSpec is the spec of an ExternalSecret. Validation fills in its defaults.
type ExternalSpec struct {
	Store           StoreRef     `json:"secretStoreRef"`
	Target          Target       `json:"target"`
	RefreshPolicy   string       `json:"refreshPolicy"`
	RefreshInterval Duration     `json:"refreshInterval"`
	SyncWindows     *SyncWindows `json:"syncWindows"`
	Data            []Data       `json:"data"`
	DataFrom        []DataFrom   `json:"dataFrom"`
}

// Duration is a text such as "1h".
type Duration string

// Value is for a duration that has been validated.
func (d Duration) Value() time.Duration {
	value, _ := time.ParseDuration(string(d))
	return value
}

// Generates reports whether a sync makes new values, and so must not be repeated lightly.
func (s *ExternalSpec) Generates() bool {
	for _, from := range s.DataFrom {
		if from.Source.Generator != nil {
			return true
		}
	}
	return false
}

// Once reports whether only a damaged target causes a second sync.
func (s *ExternalSpec) Once() bool {
	return s.RefreshPolicy == CreatedOnce || s.RefreshPolicy == Periodic && s.RefreshInterval.Value() == 0
}

// StoreOf returns the store that an entry reads.
func (s *ExternalSpec) StoreOf(source Source) StoreRef {
	if source.Store != nil && source.Store.Name != "" {
		return *source.Store
	}
	return s.Store
}

// StoreRef names a store.
type StoreRef struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
}

func (r StoreRef) String() string { return r.Kind + "/" + r.Name }

// SyncWindows confines periodic refreshes.
type SyncWindows struct {
	Kind    string `json:"kind"`
	Windows []struct {
		Schedule string   `json:"schedule"`
		Duration Duration `json:"duration"`
	} `json:"windows"`
}

// Target is what an ExternalSecret writes.
type Target struct {
	Name           string           `json:"name"`
	CreationPolicy string           `json:"creationPolicy"`
	DeletionPolicy string           `json:"deletionPolicy"`
	Immutable      bool             `json:"immutable"`
	Template       *Template        `json:"template"`
	Manifest       *metav1.TypeMeta `json:"manifest"`
}

// Merges reports whether the target is shared with other writers.
func (t Target) Merges() bool { return t.CreationPolicy == Merge || t.CreationPolicy == CreateOrMerge }

// Template shapes a target.
type Template struct {
	Type          string            `json:"type"`
	EngineVersion string            `json:"engineVersion"`
	MergePolicy   string            `json:"mergePolicy"`
	Metadata      Metadata          `json:"metadata"`
	Data          map[string]string `json:"data"`
	From          []TemplateFrom    `json:"templateFrom"`
}

// Metadata is for an object that is made.
type Metadata struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Finalizers  []string          `json:"finalizers"`
}

// TemplateFrom is one source of templates.
type TemplateFrom struct {
	ConfigMap *TemplateRef `json:"configMap"`
	Secret    *TemplateRef `json:"secret"`
	Literal   *string      `json:"literal"`
	Target    string       `json:"target"`
	Decoding  string       `json:"valuesDecodingStrategy"`
}

// TemplateRef names templates in a ConfigMap or a Secret.
type TemplateRef struct {
	Name  string `json:"name"`
	Items []struct {
		Key string `json:"key"`
		As  string `json:"templateAs"`
	} `json:"items"`
}

// Data reads one key.
type Data struct {
	SecretKey string    `json:"secretKey"`
	Remote    RemoteRef `json:"remoteRef"`
	Source    Source    `json:"sourceRef"`
}

// Strategies say how keys and values are converted.
type Strategies struct {
	Conversion string `json:"conversionStrategy"`
	Decoding   string `json:"decodingStrategy"`
	NullBytes  string `json:"nullBytePolicy"`
}

// RemoteRef names a value in a provider.
type RemoteRef struct {
	Strategies
	Key            string `json:"key"`
	Property       string `json:"property"`
	Version        string `json:"version"`
	MetadataPolicy string `json:"metadataPolicy"`
}

// Source overrides the store of one entry.
type Source struct {
	Store     *StoreRef     `json:"storeRef"`
	Generator *GeneratorRef `json:"generatorRef"`
}

// GeneratorRef names a generator in the same namespace.
type GeneratorRef struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
}

// DataFrom reads many keys.
type DataFrom struct {
	Extract *RemoteRef `json:"extract"`
	Find    *Find      `json:"find"`
	Rewrite []Rewrite  `json:"rewrite"`
	Source  Source     `json:"sourceRef"`
}

// Find searches a provider.
type Find struct {
	Strategies
	Path string            `json:"path"`
	Name *Pattern          `json:"name"`
	Tags map[string]string `json:"tags"`
}

// Pattern is an unanchored regular expression.
type Pattern struct {
	Regexp string `json:"regexp"`
}

// Rewrite is one operation on keys.
type Rewrite struct {
	Regexp *struct {
		Source string `json:"source"`
		Target string `json:"target"`
	} `json:"regexp"`
	Transform *struct {
		Template string `json:"template"`
	} `json:"transform"`
	Merge *MergeRewrite `json:"merge"`
}

// MergeRewrite merges values that are JSON objects.
type MergeRewrite struct {
	Strategy       string   `json:"strategy"`
	Into           string   `json:"into"`
	Priority       []string `json:"priority"`
	PriorityPolicy string   `json:"priorityPolicy"`
	ConflictPolicy string   `json:"conflictPolicy"`
}

// StoreSpec is the spec of either kind of store.
type StoreSpec struct {
	Provider   map[string]json.RawMessage `json:"provider"`
	Controller string                     `json:"controller"`
	// RetrySettings is accepted and not used: a failed sync is retried as a whole.
	RetrySettings   json.RawMessage  `json:"retrySettings"`
	RefreshInterval json.RawMessage  `json:"refreshInterval"`
	Conditions      []StoreCondition `json:"conditions"`

	// CheckEvery is RefreshInterval, parsed.
	CheckEvery time.Duration `json:"-"`
}

// StoreCondition admits namespaces to a ClusterSecretStore.
type StoreCondition struct {
	Selector   *metav1.LabelSelector `json:"namespaceSelector"`
	Namespaces []string              `json:"namespaces"`
	Regexes    []string              `json:"namespaceRegexes"`
}

// ClusterExternalSpec is the spec of a ClusterExternalSecret.
type ClusterExternalSpec struct {
	Spec        json.RawMessage         `json:"externalSecretSpec"`
	Name        string                  `json:"externalSecretName"`
	Metadata    Metadata                `json:"externalSecretMetadata"`
	Selector    *metav1.LabelSelector   `json:"namespaceSelector"`
	Selectors   []*metav1.LabelSelector `json:"namespaceSelectors"`
	Namespaces  []string                `json:"namespaces"`
	RefreshTime Duration                `json:"refreshTime"`
}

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

// PasswordSpec is the spec of a Password.
type PasswordSpec struct {
	Length           int      `json:"length"`
	Digits           *int     `json:"digits"`
	Symbols          *int     `json:"symbols"`
	SymbolCharacters string   `json:"symbolCharacters"`
	NoUpper          bool     `json:"noUpper"`
	AllowRepeat      bool     `json:"allowRepeat"`
	SecretKeys       []string `json:"secretKeys"`
	Encoding         string   `json:"encoding"`
}

// SSHKeySpec is the spec of an SSHKey.
type SSHKeySpec struct {
	KeyType string `json:"keyType"`
	KeySize int    `json:"keySize"`
	Comment string `json:"comment"`
}

// DynamicSpec is the spec of a VaultDynamicSecret.
type DynamicSpec struct {
	Provider           json.RawMessage     `json:"provider"`
	Controller         string              `json:"controller"`
	Path               string              `json:"path"`
	Method             string              `json:"method"`
	Parameters         json.RawMessage     `json:"parameters"`
	GetParameters      map[string][]string `json:"getParameters"`
	ResultType         string              `json:"resultType"`
	AllowEmptyResponse bool                `json:"allowEmptyResponse"`
	RetrySettings      json.RawMessage     `json:"retrySettings"`
}
