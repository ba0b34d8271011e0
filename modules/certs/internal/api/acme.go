package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// State is how an Order or a Challenge stands. It is empty before the CA is asked.
type State string

// The states.
const (
	Pending    State = "pending"
	OrderReady State = "ready"
	Processing State = "processing"
	Valid      State = "valid"
	Invalid    State = "invalid"
	Expired    State = "expired"
	Errored    State = "errored"
)

// StateOf maps the CA's word to a state. Those that the CRDs lack, such as "revoked", are failures.
func StateOf(status string) State {
	switch s := State(status); s {
	case Pending, OrderReady, Processing, Valid, Expired:
		return s
	}
	return Invalid
}

func (s State) Failed() bool { return s == Invalid || s == Expired || s == Errored }
func (s State) Final() bool  { return s == Valid || s.Failed() }

// The types of Challenge.
const (
	HTTPChallenge = "HTTP-01"
	DNSChallenge  = "DNS-01"
)

type Order struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              OrderSpec   `json:"spec"`
	Status            OrderStatus `json:"status,omitzero"`
}

type OrderSpec struct {
	Request     []byte    `json:"request"`
	IssuerRef   IssuerRef `json:"issuerRef"`
	CommonName  string    `json:"commonName,omitempty"`
	DNSNames    []string  `json:"dnsNames,omitempty"`
	IPAddresses []string  `json:"ipAddresses,omitempty"`
	Duration    Duration  `json:"duration,omitempty"`
	Profile     string    `json:"profile,omitempty"`
	Replaces    string    `json:"replaces,omitempty"`
}

type OrderStatus struct {
	State          State           `json:"state,omitempty"`
	Reason         string          `json:"reason,omitempty"`
	URL            string          `json:"url,omitempty"`
	FinalizeURL    string          `json:"finalizeURL,omitempty"`
	Authorizations []Authorization `json:"authorizations,omitempty"`
	Certificate    []byte          `json:"certificate,omitempty"`
	FailureTime    *metav1.Time    `json:"failureTime,omitempty"`
}

// Authorization has only its URL until it is read.
type Authorization struct {
	URL          string  `json:"url"`
	Identifier   string  `json:"identifier,omitempty"`
	Wildcard     bool    `json:"wildcard,omitempty"`
	InitialState State   `json:"initialState,omitempty"`
	Challenges   []Offer `json:"challenges,omitempty"`
}

// Name is the name as a Certificate spells it.
func (a Authorization) Name() string {
	if a.Wildcard {
		return "*." + a.Identifier
	}
	return a.Identifier
}

// Offer is a way to prove control of a name. Its type is spelled as the CA does: "dns-01".
type Offer struct {
	Type  string `json:"type"`
	URL   string `json:"url"`
	Token string `json:"token"`
}

type Challenge struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              ChallengeSpec   `json:"spec"`
	Status            ChallengeStatus `json:"status,omitzero"`
}

type ChallengeSpec struct {
	Type             string    `json:"type"`
	URL              string    `json:"url"`
	AuthorizationURL string    `json:"authorizationURL"`
	DNSName          string    `json:"dnsName"`
	Wildcard         bool      `json:"wildcard,omitempty"`
	Token            string    `json:"token"`
	Key              string    `json:"key"`
	Solver           Solver    `json:"solver"`
	IssuerRef        IssuerRef `json:"issuerRef"`
}

type ChallengeStatus struct {
	State  State  `json:"state,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Processing is stored before anything is presented, and cleared once nothing is left of it.
	Processing  bool         `json:"processing,omitempty"`
	Presented   bool         `json:"presented,omitempty"`
	PresentedAt *metav1.Time `json:"presentedAt,omitempty"`
}
