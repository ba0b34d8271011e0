package api

import "encoding/json"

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
	RetrySettings      RetrySettings       `json:"retrySettings"`
}
