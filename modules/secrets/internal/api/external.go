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

// Sources returns that of each entry, in the order in which they are read.
func (s *ExternalSpec) Sources() []Source {
	all := make([]Source, 0, len(s.DataFrom)+len(s.Data))
	for _, from := range s.DataFrom {
		all = append(all, from.Source)
	}
	for _, d := range s.Data {
		all = append(all, d.Source)
	}
	return all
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

// Marks are for an object that is made.
type Marks struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// Metadata is a template's.
type Metadata struct {
	Marks
	Finalizers []string `json:"finalizers"`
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
	Path *string           `json:"path"`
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

// ClusterExternalSpec is the spec of a ClusterExternalSecret.
type ClusterExternalSpec struct {
	Spec        json.RawMessage         `json:"externalSecretSpec"`
	Name        string                  `json:"externalSecretName"`
	Metadata    Marks                   `json:"externalSecretMetadata"`
	Selector    *metav1.LabelSelector   `json:"namespaceSelector"`
	Selectors   []*metav1.LabelSelector `json:"namespaceSelectors"`
	Namespaces  []string                `json:"namespaces"`
	RefreshTime Duration                `json:"refreshTime"`
}
